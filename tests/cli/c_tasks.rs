//! What a C task can say. The verdicts on its kernels are in `verdicts.toml`.

use serde_json::{Value, json};

use crate::common::{Folder, Ran, column};
use crate::docs::commands_in;

const CASES: &str = "cases = [{ N = 64 }, { N = 1003 }, { N = 8 }]";
const AXPY: &str = "for (int i = 0; i < N; i++) y[i] += 2 * x[i];";

fn kernel(body: &str) -> String {
    format!("void kernel(const float *x, float *y) {{\n{body}\n}}\n")
}

/// A task that adds twice `x` to `y`, with these keys beside its buffers.
fn axpy(keys: &str) -> Folder {
    let folder = Folder::new();
    let buffers = r#"inputs = [{ name = "x", type = "f32", shape = ["N"] }]
outputs = [{ name = "y", type = "f32", shape = ["N"], inout = true }]"#;
    folder.write(
        "task.toml",
        format!("name = \"t\"\nreference = \"reference.c\"\n{keys}\n{buffers}"),
    );
    folder.write("reference.c", kernel(AXPY));
    folder
}

fn edit_task(folder: &Folder, old: &str, new: &str) {
    folder.write("task.toml", folder.read("task.toml").replacen(old, new, 1));
}

fn judge(folder: &Folder, file: &str, code: &str) -> Ran {
    folder.write(file, code);
    folder.run(&format!("eval . {file} --json"))
}

/// What a search of the task says that its result holds for.
fn conditions(folder: &Folder) -> Value {
    folder.write("starter.c", format!("#define A 1 // tune: 1 2\n{}", folder.read("reference.c")));
    folder.json("run . --starter starter.c --max-total-tasks 1")["verified_on"].clone()
}

#[test]
fn the_commands_in_the_guide_run() {
    Folder::new().sh(&commands_in("docs/c-tasks.md")).exits(0).says("correct: ");
}

#[test]
fn each_case_has_its_time_and_the_task_their_geometric_mean() {
    let answer = axpy(CASES).json("eval . reference.c");
    let cases = answer["cases"].as_array().unwrap();
    assert_eq!(column(cases, "inputs"), json!(["N=64", "N=1003", "N=8"]));
    let product: f64 = cases.iter().map(|case| case["gen_time"].as_f64().unwrap()).product();
    assert!((product.cbrt() - answer["gen_time"].as_f64().unwrap()).abs() < 1e-3, "{answer}");
    let answer = axpy("sizes = { N = 9 }").json("eval . reference.c");
    assert_eq!(answer["cases"][0]["inputs"], "x: f32[9]; y: f32[9]");
}

#[test]
fn a_candidate_is_built_and_called_only_as_far_as_it_is_right() {
    let folder = axpy(CASES);
    folder.install(
        "counting-cc",
        &format!("echo \"$@\" >> {}/builds; exec cc \"$@\"", folder.path.display()),
    );
    for (body, reason, builds) in [
        ("no C", "in case N=64: the compiler", 1),
        ("y[0] = 0;", "in case N=64: ", 1),
        ("_Static_assert(N % 8 == 0, \"whole vectors\"); AXPY", "in case N=1003: the compiler", 2),
        ("if (N == 8) __builtin_trap(); if (N == 64) { AXPY }", "elements of `y` are wrong", 3),
    ] {
        folder.write("builds", "");
        folder.write("new.c", kernel(&body.replace("AXPY", AXPY)));
        folder.sh("CC=counting-cc duse eval . new.c --no-sandbox").exits(4).says(reason);
        // The later cases may be built side by side.
        let count = folder.read("builds").matches("new.c").count();
        assert!(count == builds || (builds == 2 && count == 3), "{body}: {count}");
    }
}

#[test]
fn a_hang_in_a_later_case_ends_at_that_cases_time_limit() {
    let folder = axpy(CASES);
    folder.write("new.c", kernel(&format!("while (N == 8) __asm__(\"\"); {AXPY}")));
    let reason = "in case N=8: the kernel was stopped at the time limit of 5 s";
    folder.run("eval . new.c --timeout 5").exits(4).says(reason);
}

#[test]
fn the_conditions_hold_for_all_cases() {
    let keys = "sizes = { K = 2, N = 1 }\nflags = [\"-ffast-math\"]\ntolerance = 1e-3";
    let folder = axpy(&format!("{CASES}\n{keys}"));
    edit_task(
        &folder,
        "] }]",
        r#"] }, { name = "w", type = "bf16", shape = ["N / K"], constant = true }]"#,
    );
    folder.write("reference.c", kernel(AXPY).replace("float *y", "const void *w, float *y"));
    let conditions = conditions(&folder);
    for (name, end) in [
        ("inputs", "x: f32[N]; w: bf16[N / K]"),
        ("updated in place", "y"),
        ("assumed constant", "w"),
        ("16-bit floats", "upper 16 bits of a float, rounded to the nearest"),
        ("tolerance", "rtol 1e-3 and atol 1e-3"),
        ("build flags", " -DK=2 -ffast-math -lm"),
        ("sizes", "N=64; N=1003; N=8"),
    ] {
        assert!(conditions[name].as_str().unwrap().ends_with(end), "{name} in {conditions}");
    }
}

/// A search that is resumed under other conditions measures its kernels again.
#[test]
fn a_plain_task_has_only_its_four_conditions() {
    let conditions = conditions(&crate::eval::task("SOFTMAX", ""));
    let names = Vec::from_iter(conditions.as_object().unwrap().keys());
    assert_eq!(names, ["device", "inputs", "outputs", "build flags"]);
    assert_eq!([&conditions["inputs"], &conditions["outputs"]], ["x: f32[1000]", "y: f32[1000]"]);
    let flags = conditions["build flags"].as_str().unwrap();
    assert!(flags.starts_with("cc -O3 -m") && flags.ends_with(" -DN=1000 -lm"), "{flags}");
}

#[test]
fn a_task_is_trivial_if_doing_nothing_passes_in_every_case() {
    let folder = axpy(CASES);
    folder.write("reference.c", kernel(&AXPY.replace('2', "1e-6f")));
    folder.ok("eval . reference.c");
    edit_task(&folder, "cases", "tolerance = 1e-4\ncases");
    folder
        .run("eval . reference.c")
        .exits(1)
        .says("a kernel that does nothing")
        .says("`tolerance`");
}

#[test]
fn a_constant_has_other_values_in_each_evaluation() {
    let folder = axpy("sizes = { N = 9 }");
    edit_task(&folder, "] }", "], constant = true }");
    let spy = format!("#include <stdio.h>\n{}", kernel("fprintf(stderr, \"saw %a\", *x);"));
    let [one, other] = [(); 2].map(|()| {
        let ran = judge(&folder, "spy.c", &spy).exits(4);
        ran.stdout.split("saw ").nth(1).unwrap().to_owned()
    });
    assert_ne!(one, other);
}

#[test]
fn each_fault_of_a_task_file_is_named() {
    let many = format!("cases = [{}]", "{ N = 1 },".repeat(65));
    for (old, new, reason) in [
        (CASES, "cases = []", "may have 1 to 64"),
        (CASES, &many, "has 65 entries"),
        ("N = 8", "N = 64", "entry 3 of `cases` has the same sizes"),
        ("N = 8", "N = 8, M = 1", "entry 1 of `cases` has no `M`"),
        ("N = 8", "N = 4000000000", "in case N=4000000000: the buffers take more than 4 GiB"),
        (
            "[\"N\"]",
            "[\"N / 9\"]",
            "in case N=8: `N / 9`, in the shape of `x`, gives an extent of 0",
        ),
        ("] }", "], inout = true }", "belongs in `outputs`"),
        ("inout", "constant", "cannot be `constant`"),
        ("inout = true", "range = [0, 1]", "only on an input or an `inout` output"),
        ("cases", "flags = ['-D N=3']\ncases", "defines `N`, which is a size"),
        ("cases", "flags = ['-c']\ncases", "cannot hold `-c`"),
        ("cases", "flags = ['-lnothing-such']\ncases", "nothing-such"),
        ("reference.c", "reference.py", "`cases` is only for a task whose `reference` is in C"),
        ("reference = ", "evaluator = ", "`cases` is only for"),
    ] {
        let folder = axpy(CASES);
        edit_task(&folder, old, new);
        folder.run("eval . reference.c").exits(1).says(reason);
    }
    let folder = axpy(CASES);
    edit_task(&folder, ", inout = true", "");
    folder.run("eval . reference.c").exits(1).says("give that `inout = true`");
    edit_task(&folder, "] }", "], constant = true }");
    folder.run("eval . reference.c").exits(1).says("every input is `constant`");
    folder.write("task.toml", "name = 't'\nevaluator = 'true'\ntolerance = 0.1");
    folder.run("eval . reference.c").exits(1).says("`tolerance` has no effect");
}

#[test]
fn a_cuda_file_is_told_where_it_is_judged() {
    for (old, new, candidate) in [
        ("", "", "new.cu"),
        ("reference.c", "new.cu", "reference.c"),
        ("cases", "starter = 'new.cu'\ncases", "reference.c"),
    ] {
        let folder = axpy(CASES);
        edit_task(&folder, old, new);
        folder.write("new.cu", "__global__ void kernel() {}");
        folder
            .run(&format!("eval . {candidate}"))
            .exits(2)
            .says("--dsl cuda_c")
            .says("`evaluator`");
    }
}

#[test]
fn a_library_in_the_tasks_folder_is_linked() {
    for flags in ["'-L lib', '-ltwice'", "'lib/libtwice.a'"] {
        let folder = axpy(&format!(
            "sizes = {{ N = 9 }}\nreadable = ['lib']\nflags = ['-Iinclude', {flags}]"
        ));
        folder.write("lib/twice.c", "float twice(float x) { return 2 * x; }");
        folder.write("include/twice.h", "float twice(float);");
        folder.sh("cd lib && cc -fPIC -c twice.c && ar rcs libtwice.a twice.o && cc -shared twice.o -o libtwice.so").exits(0);
        let code =
            format!("#include <twice.h>\n{}", kernel(&AXPY.replace("2 * x[i]", "twice(x[i])")));
        judge(&folder, "new.c", &code).exits(0);
    }
}

#[test]
fn a_kernel_in_cpp_is_found_with_either_linkage() {
    let folder = axpy("sizes = { N = 99 }\nflags = ['-std=c++17']");
    edit_task(&folder, "reference.c", "reference.cpp");
    folder.write("twice.hpp", "template <class T> T twice(T x) { return 2 * x; }");
    let code = kernel(&AXPY.replace("2 * x[i]", "twice(x[i])"));
    folder.write("reference.cpp", format!("#include \"twice.hpp\"\n{code}"));
    judge(&folder, "new.cc", &format!("#include \"twice.hpp\"\nextern \"C\" {code}")).exits(0);
    judge(&folder, "new.c", &kernel(&format!("int class; {AXPY}"))).exits(0);
    let overloaded = kernel(AXPY) + "void kernel(const double *, double *) {}";
    judge(&folder, "new.cxx", &overloaded).exits(4).says("several functions `kernel`");
    folder.sh("CXX=nothing-such duse eval . new.c").exits(1).says("name one in CXX");
}

/// Makes a candidate the winner, and copies its file to an empty folder, with a program that prints
/// how many elements the kernel gets right.
fn export(folder: &Folder, code: &str, extension: &str, flags: &str) -> String {
    folder.write(&format!("new.{extension}"), code);
    // Threads that spin make the timing very slow on a busy machine.
    let submit = format!("OMP_WAIT_POLICY=passive duse submit . --dir ../out {flags}");
    let script = format!("rm -rf ../out && {submit} new.{extension} -m new && {submit} --finals");
    folder.sh(&script).exits(0).says("best kernel: ");
    let alone = folder.read(&format!("../out/t_best.{extension}"));
    folder.write(&format!("../alone/best.{extension}"), &alone);
    let main =
        "#include <stdio.h>\nvoid kernel(const float *, float *);\nstatic float x[2000], y[2000];
        int main() { int right = 0; for (int i = 0; i < 2000; i++) x[i] = i, y[i] = 1; kernel(x, y);
        for (int i = 0; i < 2000; i++) right += y[i] == 2 * i + 1; printf(\"%d right\", right); }";
    folder.write(&format!("../alone/main.{extension}"), main);
    alone
}

#[test]
fn the_standalone_file_holds_its_sizes_and_headers_and_is_still_a_candidate() {
    let folder = axpy(&format!("{CASES}\nflags = ['-DFACTOR=2']"));
    folder.write("each.h", "#pragma once\n#include \"parts/step.h\"\nenum { FIRST };\n#define EACH for (int i = FIRST; i < N; i++)");
    folder.write(
        "parts/step.h",
        "#ifndef STEP_H\n#define STEP_H\n#include \"each.h\"\n#include \"factor.h\"\n#endif",
    );
    folder.write(
        "parts/factor.h",
        "/* Beside the header that names it. */ static const float factor = FACTOR;",
    );
    folder.write("notes.txt", "private");
    folder.write("../outside.h", "private");
    folder.write("parts/more/deep.h", "private");
    let above = "#if 0\n#include \"each.h\"\n#include \"notes.txt\"\n#include \"../outside.h\"
        #include \"parts/more/deep.h\"\n#endif
        /*\n#include \"parts/factor.h\"\n*/\n#include \"each.h\" // again\n # include \"each.h\"\n";
    let alone =
        export(&folder, &(above.to_owned() + &kernel("EACH y[i] += factor * x[i];")), "c", "");
    assert!(!alone.contains("private"));
    let build = |flag: &str| {
        folder.sh(&format!("cd ../alone && cc {flag} -c best.c && cc best.o main.c && ./a.out"))
    };
    assert_eq!(build("").exits(0).stdout, "64 right");
    assert_eq!(build("-DN=1003").exits(0).stdout, "1003 right");
    build("-DN=7").exits(1).says("verified only for -DN=64, or -DN=1003, or -DN=8");
    folder.ok("eval . ../alone/best.c");
}

#[test]
#[cfg(all(target_arch = "x86_64", target_os = "linux"))]
fn the_standalone_file_needs_no_flag_for_intrinsics_or_openmp() {
    let folder = axpy("sizes = { N = 64 }");
    let threads = "#include <immintrin.h>\n#include <omp.h>\n#ifndef __SSE4_1__\n#error\n#endif\n"
        .to_owned()
        + &kernel(
            "int threads = omp_get_max_threads();\n#pragma omp parallel num_threads(threads)
            for (int i = 4 * omp_get_thread_num(); i < N; i += 4 * threads) {
                __m128 own = _mm_blend_ps(_mm_loadu_ps(x + i), _mm_loadu_ps(x + i), 1);
                _mm_storeu_ps(y + i, _mm_loadu_ps(y + i) + own + own); }",
        );
    for (compiler, end) in [("cc", "c"), ("c++", "cpp")] {
        export(&folder, &threads, end, "");
        let script = format!(
            "cd ../alone && {compiler} -c best.{end} && {compiler} best.o main.{end} && ./a.out"
        );
        assert_eq!(folder.sh(&script).exits(0).stdout, "64 right");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn the_standalone_file_needs_openmp_only_if_it_is_wrong_without() {
    let folder = axpy("sizes = { N = 64 }");
    export(&folder, &kernel(&format!("#pragma omp parallel for\n{AXPY}")), "c", "");
    assert_eq!(folder.sh("cd ../alone && cc best.c main.c && ./a.out").exits(0).stdout, "64 right");
    let halves = "#pragma omp parallel num_threads(2)
        { for (int i = omp_get_thread_num(); i < N; i += 2) y[i] += x[i];
        #pragma omp barrier
        #pragma omp for
        for (int i = 0; i < N; i++) y[i] += x[i]; }";
    export(&folder, &format!("#include <omp.h>\n{}", kernel(halves)), "c", "");
    folder.sh("cc -c ../alone/best.c").exits(1).says("build it with -fopenmp");
    let ran = folder.sh("cd ../alone && cc -fopenmp best.c main.c && ./a.out").exits(0);
    assert_eq!(ran.stdout, "64 right");
}

#[test]
fn the_standalone_file_compiles_with_the_command_in_its_head() {
    let folder = axpy("sizes = { N = 64 }\nflags = ['-std=c++20', '-include one.h', '-IHERE/inc']");
    edit_task(&folder, "HERE", &folder.path.display().to_string());
    folder.write("one.h", "static const float one = 1;");
    folder.write("inc/two.h", "#include \"more/deep.h\"\nstatic const float two = TWO;");
    folder.write("inc/more/deep.h", "#define TWO 2");
    let above = "#include <span>\n#include <two.h>\n#ifndef __OPTIMIZE__\n#error\n#endif\n";
    let body = "std::span own(x, N); for (int i = 0; i < N; i++) y[i] += one * two * own[i];";
    let alone = export(&folder, &(above.to_owned() + &kernel(body)), "cpp", "--readable inc/more");
    let line = alone.lines().find(|line| line.ends_with(" -c t_best.cpp")).unwrap();
    let script = format!(
        "rm -r inc && cd ../alone && cp best.cpp t_best.cpp && {} && c++ t_best.o main.cpp && ./a.out",
        line.trim_start_matches('/')
    );
    assert_eq!(folder.sh(&script).exits(0).stdout, "64 right");
}
