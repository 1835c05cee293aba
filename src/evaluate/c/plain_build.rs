//! The lines that let a kernel compile without `-march=native` and without OpenMP.

use anyhow::Result;
use regex::Captures;

use super::compiler::predefined_macros;
use super::flags::Flags;
use super::language::Language;
use crate::support::text::compile;

/// The extensions of x86-64 that have intrinsics, as gcc and clang both name them.
const EXTENSIONS: &str = "sse3 ssse3 sse4.1 sse4.2 popcnt lzcnt bmi bmi2 avx avx2 fma f16c aes pclmul sha \
    gfni vaes vpclmulqdq avxvnni avx512f avx512vl avx512bw avx512dq avx512cd avx512vnni avx512bf16 \
    avx512fp16 avx512vbmi avx512vbmi2 avx512ifma avx512bitalg avx512vpopcntdq amx-tile amx-int8 amx-bf16";

/// OpenMP's functions, and what they come to on one thread.
const SERIAL: [(&str, &str); 7] = [
    ("omp_get_thread_num", "() 0"),
    ("omp_get_num_threads", "() 1"),
    ("omp_get_max_threads", "() 1"),
    ("omp_get_num_procs", "() 1"),
    ("omp_in_parallel", "() 0"),
    ("omp_set_num_threads", "(count) ((void)(count))"),
    ("omp_set_dynamic", "(is_on) ((void)(is_on))"),
];

fn macro_of(extension: &str) -> String {
    format!("__{}__", extension.to_uppercase().replace(['.', '-'], "_"))
}

/// The lines before and after code that has x86 intrinsics, or tests for them. They turn on this
/// CPU's extensions, unless the build itself has chosen a CPU.
pub fn target(code: &str, language: Language, flags: &Flags) -> Result<[String; 2]> {
    let is_tested = |extension: &&str| code.contains(&macro_of(extension));
    let mut extensions = Vec::from_iter(EXTENSIONS.split_whitespace());
    if !(code.contains("intrin.h")
        || code.contains("__builtin_ia32")
        || extensions.iter().any(is_tested))
    {
        return Ok(Default::default());
    }
    let macros = predefined_macros(language, flags)?;
    extensions.retain(|extension| macros.contains(&macro_of(extension)));
    let Some(first) = extensions.first() else { return Ok(Default::default()) };
    // Only gcc, and only in C, defines the macros of the extensions that a pragma turns on.
    let tested = extensions.iter().copied().filter(is_tested);
    let definitions =
        String::from_iter(tested.map(|own| format!("#undef {0}\n#define {0} 1\n", macro_of(own))));
    // The headers of C++'s library go before the pragma, since clang cannot compile them under it.
    let headers = compile(r"(?m)^[ \t]*#[ \t]*include[ \t]*(<[a-z_]+>)");
    let include =
        |own: Captures<'_>| format!("#if __has_include({0})\n#include {0}\n#endif\n", &own[1]);
    let standard = String::from_iter(headers.captures_iter(code).map(include));
    let list = extensions.join(",");
    let unchosen = macro_of(if extensions.contains(&"avx") { "avx" } else { first });
    let before = format!(
        r#"// A build that names no CPU gets the instructions of the one that the kernel was verified on.
#if defined(__x86_64__) && !defined({unchosen})
#define KERNEL_SETS_TARGET
#if defined(__clang__) || defined(__cplusplus)
#include <immintrin.h>
{standard}{definitions}#endif
#ifdef __clang__
#pragma clang attribute push(__attribute__((target("{list}"))), apply_to = function)
#else
#pragma GCC push_options
#pragma GCC target("{list}")
#endif
#endif

"#
    );
    let after = "\n#if defined(KERNEL_SETS_TARGET) && defined(__clang__)\n#pragma clang attribute pop\n\
                 #elif defined(KERNEL_SETS_TARGET)\n#pragma GCC pop_options\n#endif\n";
    Ok([before, after.to_owned()])
}

/// The lines before code that may be wrong without OpenMP.
pub const NEEDS_OPENMP: &str = "#ifndef _OPENMP\n\
    #error \"this kernel has passed only with OpenMP, so build it with -fopenmp\"\n#endif\n\n";

/// Whether code has a directive, a function or the macro of OpenMP.
pub fn uses_openmp(code: &str) -> bool {
    compile(r"\bomp(\b|_)|_OPENMP").is_match(code)
}

/// The lines before code that calls OpenMP's functions, for a build that ignores its pragmas.
pub fn without_openmp(code: &str) -> String {
    let called = SERIAL.iter().filter(|(name, _)| code.contains(name));
    let lines = String::from_iter(called.map(|(name, rest)| format!("#define {name}{rest}\n")));
    if lines.is_empty() || code.contains("_OPENMP") {
        return String::new();
    }
    format!(
        "#ifndef _OPENMP\n// Without OpenMP, one thread does all the work.\n#include <omp.h>\n{lines}#endif\n\n"
    )
}
