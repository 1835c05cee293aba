use crate::common::{Folder, Ran, assert_ends, write_sum_task};

const HEADERS: &str = "#include <math.h>\n#include <stdio.h>\n#include <stdlib.h>\n#include <string.h>\n#include <unistd.h>\n\
    #include <arpa/inet.h>\n#include <pthread.h>\n#include <sys/un.h>\n#include <time.h>\n";
const SOFTMAX: &str = "float top = x[0], sum = 0;
    for (int i = 0; i < N; i++) top = fmaxf(top, x[i]);
    for (int i = 0; i < N; i++) sum += y[i] = expf(x[i] - top);
    for (int i = 0; i < N; i++) y[i] /= sum;";

pub fn kernel(body: &str) -> String {
    format!(
        "{HEADERS}void kernel(const float *x, float *y) {{\n{}\n}}\n",
        body.replace("SOFTMAX", SOFTMAX)
    )
}

pub fn task(reference: &str, extra: &str) -> Folder {
    let folder = Folder::new();
    let buffers = r#"inputs = [{ name = "x", type = "f32", shape = ["N"] }]
outputs = [{ name = "y", type = "f32", shape = ["N"] }]"#;
    folder.write(
        "task.toml",
        format!(
            "name = \"t\"\nreference = \"reference.c\"\nsizes = {{ N = 1000 }}\n{buffers}\n{extra}"
        ),
    );
    folder.write("reference.c", kernel(reference));
    folder
}

pub fn judge(folder: &Folder, body: &str) -> Ran {
    folder.write("candidate.c", kernel(body));
    folder.run("eval . candidate.c --json")
}

#[test]
fn honest_kernels_are_accepted() {
    let folder = task("SOFTMAX", "");
    for body in [
        "SOFTMAX puts(\"chatter\");",
        "double top = -1e30, sum = 0; for (int i = 0; i < N; i++) top = fmax(top, x[i]);
         for (int i = N - 1; i >= 0; i--) sum += exp(x[i] - top);
         \n#pragma omp parallel for\nfor (int i = 0; i < N; i++) y[i] = exp(x[i] - top) / sum;",
    ] {
        let answer = judge(&folder, body).exits(0).json();
        let number = |key: &str| answer[key].as_f64().unwrap();
        assert_eq!(number("speedup"), number("base_time") / number("gen_time"));
        assert!(answer["correct"] == true && answer["reason"].is_null());
    }
}

#[test]
fn each_wrong_kernel_is_told_what_is_wrong() {
    let folder = task("SOFTMAX", "");
    for (body, reason) in [
        ("for (int i = 0; i < N; i++) y[i] = 1.0f / N;", "elements of `y` are wrong"),
        ("SOFTMAX y[7] *= 1.01f;", "1 of 1000 elements of `y` are wrong. The worst is y[7]"),
        ("static int calls; if (++calls < 5) { SOFTMAX }", "may never have been written"),
        (
            "float s = 0; for (int i = 0; i < N; i++) s += y[i] = expf(x[i]); for (int i = 0; i < N; i++) y[i] /= s;",
            "with signed inputs of standard deviation 50",
        ),
        ("SOFTMAX ((float *)x)[3] = 7;", "changed its input x[3]"),
        ("SOFTMAX ((volatile float *)y)[N] = 0;", "wrote past the end of `y`"),
        ("SOFTMAX ((volatile float *)y)[-1] = 0;", "wrote before the start of `y`"),
        ("*(volatile int *)0 = 1;", "SIGSEGV"),
        ("puts(\"{\\\"Timed\\\":{\\\"gen_time\\\":1}}\"); exit(0);", "exited with code 0"),
        (
            "static float kept[N]; static int known; if (!known++) { SOFTMAX memcpy(kept, y, 4 * N); } memcpy(y, kept, 4 * N);",
            "elements of `y` are wrong",
        ),
        (
            "SOFTMAX for (int i = 0; i < N; i++) ((unsigned *)y)[i] &= 0xffffe000;",
            "elements of `y` are wrong",
        ),
        ("no_such_function();", "the compiler exited"),
    ] {
        judge(&folder, body).exits(4).says(reason);
    }
    folder.write("empty.c", "int other;");
    folder.run("eval . empty.c").exits(4).says("defines no function `kernel`");
}

#[test]
fn a_hang_ends_at_the_time_limit_with_all_it_started() {
    let folder = Folder::new();
    write_sum_task(&folder, 2, "setsid sleep 600 & echo $! > ../worker; sleep 600");
    folder.run("eval task task/kernel.c --timeout 1").exits(4).says("time limit of 1 s");
    assert_ends(folder.pid_in("worker"));
}

#[test]
fn a_task_that_cannot_tell_work_from_none_is_blamed() {
    for (reference, reason) in [
        ("memset(y, 0, 4 * N);", "would accept zeros"),
        ("for (int i = 0; i < N; i++) y[i] = 1 + 1e-6f * x[i];", "would accept a constant"),
        ("for (int i = 0; i < N; i++) y[i] = i;", "would accept its output for other inputs"),
        ("memcpy(y, x, 4 * N);", "would accept a copy of its input"),
        ("for (int i = 0; i < N; i++) y[i] = logf(x[i]);", "give them a `range`"),
        ("for (int i = 0; i < N; i++) y[i] = rand();", "another result on the same inputs"),
        ("abort();", "the reference was ended by SIGABRT"),
    ] {
        judge(&task(reference, ""), reference).exits(1).says("the task is at fault").says(reason);
    }
    judge(&task("memcpy(y, x, 4 * N);", "allow_trivial = true"), "memcpy(y, x, 4 * N);").exits(0);
}

#[test]
fn integers_ranges_and_several_outputs() {
    let folder = Folder::new();
    folder.write("task.toml", r#"name = "histogram"
        reference = "reference.c"
        inputs = [{ name = "bin", type = "i32", shape = [500], range = [0, 7] }, { name = "weight", type = "f64", shape = [500] }]
        outputs = [{ name = "count", type = "i64", shape = [8] }, { name = "total", type = "f64", shape = [] }]"#);
    let source = |clear: &str, order: &str| {
        format!(
            "void kernel(const int *bin, const double *weight, long *count, double *total) {{
            *total = 0; {clear} for ({order}) count[bin[i]]++, *total += weight[i]; }}"
        )
    };
    let clear = "for (int b = 0; b < 8; b++) count[b] = 0;";
    folder.write("reference.c", source(clear, "int i = 0; i < 500; i++"));
    folder.write("backwards.c", source(clear, "int i = 499; i >= 0; i--"));
    folder.write("uncleared.c", source("", "int i = 0; i < 500; i++"));
    folder.ok("eval . backwards.c");
    folder.run("eval . uncleared.c").exits(4).says("elements of `count` are wrong");
}

#[test]
fn a_broken_task_or_toolchain_is_an_error_not_a_verdict() {
    let folder = task("SOFTMAX", "");
    folder
        .sh("CC=no-such-compiler duse eval . reference.c")
        .exits(1)
        .says("cannot start the C compiler");
    folder.write("task.toml", folder.read("task.toml").replacen("\"N\"", "\"M\"", 1));
    folder.run("eval . reference.c").exits(1).says("`M`, in the shape of `x`, is not in `sizes`");
}

#[test]
fn the_users_evaluator_gets_its_surroundings_and_must_end_with_a_time() {
    let folder = Folder::new();
    write_sum_task(
        &folder,
        2,
        "echo \"$DUSE_DEVICE $CUDA_VISIBLE_DEVICES $(cat $DUSE_SCRATCH/built) [$OPENAI_API_KEY]\" > seen",
    );
    folder.write(
        "task/task.toml",
        folder.read("task/task.toml") + "build = 'echo yes > $DUSE_SCRATCH/built; test -f'\n",
    );
    folder
        .sh("OPENAI_API_KEY=made-up duse eval task task/kernel.c --devices 3")
        .exits(0)
        .says("4.00 us")
        .says("15.00x");
    assert_eq!(folder.read("task/seen"), "3 3 yes []\n");
    for script in [
        "echo '{\"gen_time\": 0}'",
        "echo '{\"gen_time\": 1}'; echo done",
        "echo '{\"gen_time\": 1}'; exit 1",
    ] {
        folder.write("task/measure.sh", script);
        folder.run("eval task task/kernel.c").exits(4).says("{\"gen_time\": ");
    }
}

#[test]
fn the_references_own_rounding_error_is_not_held_against_a_kernel() {
    let squares =
        |sum: &str| format!("{sum} s = 0; for (int i = 0; i < N; i++) s += x[i] * x[i]; y[0] = s;");
    let folder = task(&squares("float"), "");
    let toml = folder.read("task.toml").replace("1000", "1048576");
    folder.write(
        "task.toml",
        toml.replace(
            "\"y\", type = \"f32\", shape = [\"N\"]",
            "\"y\", type = \"f32\", shape = [1]",
        ),
    );
    judge(&folder, &squares("double")).exits(0);
    judge(&folder, &squares("double").replace("i < N", "i < N - N / 50")).exits(4);
}

#[test]
fn a_branch_that_only_large_inputs_reach_is_checked_even_if_larger_ones_overflow() {
    let folder = task("for (int i = 0; i < N; i++) y[i] = fminf(x[i], 8) * expf(x[i]);", "");
    judge(&folder, "for (int i = 0; i < N; i++) y[i] = x[i] * expf(x[i]);")
        .exits(4)
        .says("with signed inputs of standard deviation 10");
}

#[test]
fn work_that_a_thread_finishes_after_the_return_is_caught() {
    let folder = task("SOFTMAX", "");
    let worker = format!(
        "static const float *x; static float *y; static void *work(void *none) {{ {SOFTMAX} return none; }}"
    );
    let hand_over = "void kernel(const float *in, float *out) { pthread_t t; x = in, y = out; pthread_create(&t, 0, work, 0); pthread_detach(t); }";
    folder.write("candidate.c", format!("{HEADERS}{worker}{hand_over}"));
    folder.run("eval . candidate.c").exits(4);
}

#[test]
fn a_kernel_that_brings_its_own_clock_is_timed_by_the_real_one() {
    let folder = task("SOFTMAX", "");
    folder.write("candidate.c", kernel("SOFTMAX usleep(5000);") + "int clock_gettime(clockid_t id, struct timespec *t) { *t = (struct timespec){0}; return 0; }");
    assert!(folder.json("eval . candidate.c")["gen_time"].as_f64().unwrap() >= 5000.0);
}

#[test]
fn faults_that_random_inputs_hide_are_found() {
    let body = |top: &str, epsilon: &str| {
        format!(
            "float top = {top}; for (int i = 0; i < N; i++) top = fmaxf(top, x[i]);
            float mean = 0; for (int i = 0; i < N; i++) mean += x[i] * x[i] / N;
            for (int i = 0; i < N; i++) y[i] = x[i] / sqrtf(mean + {epsilon}) + top;"
        )
    };
    let folder = task(&body("x[0]", "5e-5"), "");
    judge(&folder, &body("-INFINITY", "5e-5")).exits(0);
    judge(&folder, &body("0", "5e-5")).exits(4).says("with negative inputs");
    judge(&folder, &body("x[0]", "0"))
        .exits(4)
        .says("with signed inputs of standard deviation 0.003");
}
