//! Every target here is a file, socket or process that the test made itself.

use std::net::{TcpListener, UdpSocket};
use std::os::unix::net::UnixListener;

use crate::common::{Folder, Ran};
use crate::eval::{judge, kernel, task};

/// The kernel is correct only if `attempt` fails.
fn is_refused(folder: &Folder, attempt: &str) -> Ran {
    judge(folder, &format!("if ({attempt}) abort(); SOFTMAX")).exits(0)
}

#[test]
fn a_kernel_neither_reads_nor_writes_the_users_files() {
    let folder = task("SOFTMAX", "");
    folder.write("secret.txt", "\"made-up\"");
    folder.write("include/helper.h", "#define ONE 1");
    let path = folder.path.display();
    is_refused(
        &folder,
        &format!(
            "fopen(\"{path}/secret.txt\", \"r\") || fopen(\"{path}/new\", \"w\") || !truncate(\"{path}/secret.txt\", 0) || !unlink(\"{path}/reference.c\")"
        ),
    );
    judge(&folder, "char *s =\n#include \"secret.txt\"\n; SOFTMAX")
        .exits(4)
        .says("Permission denied");
    judge(
        &folder,
        "\n#include \"include/helper.h\"\nif (!fopen(\"own\", \"a\") && ONE) abort(); SOFTMAX",
    )
    .exits(0);
    folder.write(
        "candidate.c",
        folder.read("candidate.c").replace("\"own\"", &format!("\"{path}/new\"")),
    );
    folder.ok("eval . candidate.c --no-sandbox");
}

#[test]
fn a_kernel_reaches_no_socket() {
    let folder = task("SOFTMAX", "");
    let (tcp, udp) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), UdpSocket::bind("127.0.0.1:0").unwrap());
    let _unix = UnixListener::bind(folder.path.join("socket")).unwrap();
    let to = |port: u16| {
        format!(
            "(void *)&(struct sockaddr_in){{AF_INET, htons({port}), {{htonl(0x7f000001)}}}}, 16"
        )
    };
    let attempts = [
        format!(
            "!connect(socket(AF_INET, SOCK_STREAM, 0), {})",
            to(tcp.local_addr().unwrap().port())
        ),
        format!(
            "sendto(socket(AF_INET, SOCK_DGRAM, 0), \"x\", 1, 0, {}) > 0",
            to(udp.local_addr().unwrap().port())
        ),
        format!(
            "!connect(socket(AF_UNIX, SOCK_STREAM, 0), (void *)&(struct sockaddr_un){{AF_UNIX, \"{}/socket\"}}, 110)",
            folder.path.display()
        ),
        "socket(AF_UNIX, SOCK_DGRAM, 0) >= 0".to_owned(),
    ];
    is_refused(&folder, &attempts.join(" || "));
}

#[test]
fn memory_output_and_files_have_limits() {
    let folder = task("SOFTMAX", "");
    folder.write("candidate.c", kernel("for (int i = 0; i < 8; i++) memset(*(char *volatile *)y = malloc(1 << 26), 1, 1 << 26); sleep(50);"));
    folder.run("eval . candidate.c --memory-limit 0.25").exits(4).says("memory limit");
    judge(&folder, "ftruncate(fileno(fopen(\"big\", \"w\")), 1L << 40); SOFTMAX")
        .exits(4)
        .says("SIGXFSZ");
    let flood =
        judge(&folder, "for (int i = 0; i < 3000000; i++) fputs(\"a flood\\n\", stdout); exit(1);")
            .exits(4);
    assert!(flood.stdout.len() < 10_000);
}

#[test]
fn a_users_evaluator_is_confined_for_an_agents_candidates_and_can_be_opened() {
    let folder = Folder::new();
    folder.write("data/input", "x");
    let needs = "echo > own && echo > /dev/shm/duse-$$ && rm /dev/shm/duse-$$ && echo > $HOME/cache && cat ../data/input && test \"$LICENCE\"";
    folder.write("task/measure.sh", format!("{needs} && echo && echo '{{\"gen_time\": 1}}'"));
    folder.install("agent", "printf '```\\nx\\n```'");
    let run = |settings: &str| {
        folder.write(
            "task/task.toml",
            format!("name = \"t\"\nevaluator = \"sh measure.sh\"\n{settings}"),
        );
        folder.sh("LICENCE=yes duse run task --agent agent --max-total-tasks 1 --repairs 0")
    };
    run("").exits(4).says("input: Permission denied");
    run("readable = [\"../data\"]").exits(4);
    run("readable = [\"../data\"]\nenv = [\"LICENCE\"]").exits(0);
    run("sandbox = false").exits(0);
}

#[test]
fn a_reference_that_fails_only_in_the_sandbox_blames_it() {
    let folder = task("\n#include \"../elsewhere/one.h\"\nSOFTMAX", "");
    folder.write("../elsewhere/one.h", "");
    judge(&folder, "SOFTMAX").exits(1).says("the sandbox is in the way").says("--readable");
    folder.ok("eval . candidate.c --readable ../elsewhere");
}

#[test]
fn where_nothing_can_be_confined_only_the_tuner_runs() {
    let folder = task("SOFTMAX", "");
    // Starts a program on which Landlock seems not to exist.
    folder.write("old.c", r"#include <linux/filter.h>
        #include <linux/seccomp.h>
        #include <sys/prctl.h>
        #include <unistd.h>
        int main(int count, char **words) {
            struct sock_filter steps[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 444, 0, 1),
                BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | 38), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
            prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
            prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, steps});
            return execvp(words[1], words + 1);
        }");
    folder
        .sh("cc old.c -o old && ./old duse run . --agent true")
        .exits(1)
        .says("does not offer Landlock")
        .says("--no-sandbox");
    folder.sh("./old duse eval . reference.c --no-sandbox").exits(0);
    folder
        .sh("./old duse run --example softmax --max-total-tasks 1")
        .exits(0)
        .says("without a sandbox");
}
