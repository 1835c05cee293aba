use super::*;

const KERNEL: &str = "void kernel(const float *x, // in; dense\n            float (*y)[N])\n{ }\n";

fn in_c() -> Expected {
    Expected { entry: Some(Entry::in_c()), extension: Some("c".into()) }
}

fn named(extension: &str) -> Expected {
    Expected { entry: None, extension: Some(extension.into()) }
}

fn block(tag: &str, code: &str) -> String {
    format!("```{tag}\n{}\n```\n", code.trim_end())
}

#[track_caller]
fn file(reply: &str, expected: &Expected) -> String {
    match read(reply, expected).body {
        Ok(Body::File { code, .. }) => code,
        other => panic!("{other:?} from {reply}"),
    }
}

fn notes(reply: &str) -> Notes {
    read(reply, &Expected::default()).notes
}

fn hunk(search: &str, replace: &str) -> String {
    format!("<<<<<<< SEARCH\n{search}\n=======\n{replace}\n>>>>>>> REPLACE\n")
}

#[track_caller]
fn edited(reply: &str, code: &str) -> Result<String, String> {
    match read(reply, &Expected::default()).body? {
        Body::Edit(edit) => edit.apply(code, "#1"),
        other => panic!("{other:?} from {reply}"),
    }
}

#[test]
fn the_last_block_outside_the_reasoning_is_the_candidate() {
    let reply = "<think>```c\ndraft\n```</think>Sure.\n```\nold\n```\n**Change:** tiled\r\n  ````Python\r\n  a = '''\n  ```\n    b\n  ````\nDone, see ```x```.";
    let Answer { body, notes, .. } = read(reply, &Expected::default());
    assert_eq!(body, Ok(Body::File { code: "a = '''\n```\n  b\n".into(), tag: "python".into() }));
    assert_eq!(notes, Notes { summary: Some("tiled".into()), lesson: None });
}

#[test]
fn a_fence_counts_where_commonmark_would_see_none() {
    for reply in
        ["<answer>\n```c\nint x;\n```\n</answer>", "Here:\n\n    ```c\n    int x;\n    ```"]
    {
        assert_eq!(file(reply, &Expected::default()), "int x;\n");
    }
}

#[test]
fn a_reply_without_a_whole_block_is_named() {
    let body = |reply| read(reply, &Expected::default()).body;
    assert_eq!(body("<think>```c\nx\n```"), Err("the reply is empty"));
    assert_eq!(
        body("```c\nold\n```\n```c\nint x"),
        Err("the reply is cut off inside a code block")
    );
    assert_eq!(body("int x;\n```\n```"), Err("the reply has no fenced code block"));
}

#[test]
fn a_block_that_lacks_the_tasks_name_is_a_snippet() {
    for (tag, snippet) in [
        ("bash", "gcc -O3 kernel.c -o kernel"),
        ("", "kernel: 12 us"),
        ("json", r#"{"kernel": 12}"#),
        ("c", "void kernel(float *x);\nint main() { kernel(x); if (x) { } }"),
        ("diff", "+void kernel(float *x) {"),
    ] {
        assert_eq!(file(&(block("c", KERNEL) + &block(tag, snippet)), &in_c()), KERNEL);
    }
    for (name, code) in
        [("ModelNew", "class ModelNew(nn.Module): ...\n"), ("run", "run = jit(f)\n")]
    {
        let usage = format!("from kernel import {name}\ny = {name}(x)");
        let expected = Expected { entry: Some(Entry::in_python(name)), extension: None };
        assert_eq!(file(&(block("python", code) + &block("python", &usage)), &expected), code);
    }
}

#[test]
fn a_block_that_may_define_it_is_the_candidate_under_any_tag() {
    for code in [
        "extern \"C\" void kernel(float *x) noexcept {}\n",
        "#define NAME kernel\nvoid NAME(float *x) {}\n",
        "MAKE(kernel, 8)\n",
        "void kernel(float *x) __attribute__((alias(\"fast\")));\n",
    ] {
        assert_eq!(file(&(block("c", KERNEL) + &block("text", code)), &in_c()), code);
    }
}

#[test]
fn under_the_users_evaluator_only_a_plain_snippet_is_passed_over() {
    let code = "BASE=100 A=4 B=1\n";
    for (tag, after) in [
        ("c", block("bash", "# build\ngcc -O3 \\\n  k.c\n./a.out")),
        ("", block("sh", "$ ./measure\n12 us")),
        ("sh", block("bash", "sh measure.sh k.sh")),
        ("sh", block("text", "12 us")),
        ("c", block("console", "a long account of all that it printed")),
        (
            "cuda",
            format!(
                "Expected output:\n\n{}",
                block("json", r#"{"gen_time": 12, "base_time": 20}"#)
            ),
        ),
        ("c", format!("It prints:\n{}", block("", "12 us"))),
    ] {
        assert_eq!(file(&(block(tag, code) + &after), &Expected::default()), code, "{after}");
    }
    let long = "for (int i = 0; i < n; i++) the_slow_part(i);";
    for (before, tag, expected) in [
        (block("sh", long), "sh", Expected::default()),
        (block("bash", long), "sh", Expected::default()),
        (block("bash", "pip install numpy scipy"), "text", Expected::default()),
        (block("c", long), "", Expected::default()),
        (block("c", long), "python", Expected::default()),
        (block("c", long), "bash", named("sh")),
        (block("python", long), "json", named("json")),
    ] {
        assert_eq!(file(&(before + &block(tag, code)), &expected), code, "{tag}");
    }
}

#[test]
fn a_reply_may_break_off_in_a_snippet_but_not_in_what_may_be_a_candidate() {
    for expected in [in_c(), Expected::default()] {
        let cut = |rest| read(&(block("c", KERNEL) + rest), &expected);
        assert!(cut("```bash\ngcc -O").ends_in_snippet);
        for rest in ["```c\n#include <math.h>", "```\nstatic", "```"] {
            assert_eq!(cut(rest).body, Err("the reply is cut off inside a code block"));
        }
        assert!(!cut("But").ends_in_snippet);
    }
}

#[test]
fn a_lesson_is_found_as_models_write_it_and_is_never_the_summary() {
    let lesson = Some("`restrict` needs __restrict__".to_owned());
    for form in [
        "Lesson: @",
        "**Lesson:** @",
        "**Lesson**: @",
        "- lesson:@",
        "* **LESSON: @**",
        "2. _Lesson:_ @",
        "> Lesson learned: @",
        "`Lesson:` @",
        "## Lesson\n\n@",
        "**Lesson:**\r\n- @",
        "Lesson: old\nLesson: @",
    ] {
        let line = form.replace('@', lesson.as_ref().unwrap());
        let expected = Notes { summary: Some("Tiled.".into()), lesson: lesson.clone() };
        assert_eq!(notes(&format!("{line}\nTiled.\n```\nx\n```")), expected, "{form}");
    }
    let both = Notes { summary: Some("tiled.".into()), lesson: Some("pad".into()) };
    assert_eq!(notes("Change: tiled. Lesson: pad"), both);
    assert_eq!(notes(&format!("Lesson: {}", "é".repeat(400))).lesson.unwrap().chars().count(), 300);
    for reply in [
        "<think>\nLesson: a\n</think>b",
        "```\n# Lesson: a\n```",
        "Lesson: None.",
        "The lesson: a",
        "Lesson:\nChange: a",
    ] {
        assert_eq!(notes(reply).lesson, None, "{reply}");
    }
}

#[test]
fn an_edit_is_read_in_each_of_its_forms() {
    let (first, second) = (hunk("a = 1", "a = 2"), hunk("c = 1", "c = 2\nd = 2"));
    let both = first.clone() + &second;
    for reply in [
        block("", &both),
        block("diff", &format!("k.py\n{first}\nk.py\n{second}")),
        format!(
            "{}And:\n{}{}",
            block("py", &first),
            block("py", &second),
            block("sh", "python k.py")
        ),
        block("py", &both).replace('\n', " \r\n"),
        format!("Change: x\n{first}then\n{second}"),
        hunk("```py\na = 1\n```", "```py\na = 2\n```") + &second,
        format!("{}No, better:\n{}", block("", &hunk("a = 1", "a = 9")), block("", &both)),
    ] {
        let code = edited(&reply, "a = 1\nb = 1\nc = 1").unwrap();
        assert_eq!(
            Vec::from_iter(code.lines().map(str::trim_end)),
            ["a = 2", "b = 1", "c = 2", "d = 2"],
            "{reply}"
        );
    }
    assert_eq!(file(&(block("c", &both) + &block("c", KERNEL)), &in_c()), KERNEL);
    assert_eq!(file(&format!("<<<<<<< SEARCH\n{}", block("c", KERNEL)), &in_c()), KERNEL);
    let explained = block("c", &both) + &block("c", "a = 2");
    assert!(matches!(read(&explained, &in_c()).body, Ok(Body::Edit(_))));
}

#[test]
fn a_hunk_finds_its_one_place() {
    for (code, reply, expected) in [
        (
            "if a:\n    b \n\n    c\n",
            hunk("b\n\nc", "if d:\n    e"),
            "if a:\n    if d:\n        e\n",
        ),
        ("f:\n  a\n", hunk("    a", "    b\n  g:"), "f:\n  b\ng:\n"),
        ("a\n  a\n", hunk("  a", "  b"), "a\n  b\n"),
        ("a\r\nb\r\n", hunk("a", ""), "b\r\n"),
        ("N=16 M=1 N=1\n", hunk("N=1", "N=2"), "N=16 M=1 N=2\n"),
        ("a\nb\n", hunk("a", "b") + &hunk("b", "a"), "b\na\n"),
        ("a\n", hunk("a", "b") + &hunk("b", "c"), "c\n"),
        ("Title\n=====\n", hunk("Title\n=====", "x"), "x\n"),
    ] {
        assert_eq!(edited(&reply, code).as_deref(), Ok(expected), "{reply}");
    }
}

#[test]
fn an_edit_that_cannot_be_applied_says_why() {
    for (reply, reason) in [
        (hunk("b = 1", "x"), "is not in #1, so copy it from there exactly:\nb = 1"),
        (hunk("a", "x"), "matches 2 places in #1, so add lines until it matches one:\na"),
        (hunk("a\n  b = 16", "x"), "is not in #1"),
        (hunk("", "x"), "SEARCH text is empty"),
        (hunk("a", "x\n=======\ny"), "once each"),
        (block("", "<<<<<<< SEARCH\na\n=======\nx"), "once each"),
        ("<<<<<<< SEARCH\na\n=======\nx".to_owned(), "cut off"),
    ] {
        let error = edited(&reply, "a\nb = 16\na\n").unwrap_err();
        assert!(error.contains(reason), "{error}");
    }
}

#[test]
fn a_quote_an_outline_or_an_announced_command_is_no_candidate() {
    let script = "BASE=90\nA=1\n";
    for after in [block("sh", "BASE=90"), format!("Run it with:\n{}", block("sh", "sh m.sh k.sh"))]
    {
        assert_eq!(file(&(block("sh", script) + &after), &named("sh")), script);
    }
    assert_eq!(file(&(block("sh", script) + &block("sh", "BASE=80")), &named("sh")), "BASE=80\n");
    let reply = block("c", &hunk("a", "b")) + &block("c", "void kernel(float *x) {\n  ...\n}");
    assert!(matches!(read(&reply, &in_c()).body, Ok(Body::Edit(_))));
}

#[test]
fn a_unified_diff_is_an_edit_unless_candidates_are_diffs() {
    let diff = "--- a/k.c\n+++ b/k.c\n@@ -1,9 +1,9 @@\n a\n-  b\n+  c\n\n d\n@@\n-e\n";
    for tag in ["diff", "c"] {
        let Ok(Body::Edit(edit)) = read(&block(tag, diff), &in_c()).body else { panic!("{tag}") };
        assert_eq!(edit.apply("a\n  b\n\nd\ne\nf\n", "#1").unwrap(), "a\n  c\n\nd\nf\n");
    }
    assert_eq!(file(&block("diff", diff), &named("diff")), diff);
}

#[test]
fn a_lesson_may_go_on_in_the_next_line() {
    let read = notes("Lesson: padding is not\nneeded here.\nChange: none\nthen more");
    assert_eq!(read.lesson.as_deref(), Some("padding is not needed here."));
}
