# awk -v seed=N -f look-up.awk TABLE KERNEL: prints the stored measurement, as an evaluator would.
# A kernel's key is its first line and the values of its knobs. Its time gets up to 2% of noise.
NR == FNR { split($0, fields, "\t"); outcomes[fields[1]] = fields[2]; next }
FNR == 1 { key = $0 }
/^#define .* (tune|could be):/ { key = key " " $3 }
/^#include <imintrin.h>/ { mistake = "fatal error: imintrin.h: No such file or directory" }
END {
    outcome = mistake ? mistake : (key in outcomes) ? outcomes[key] : "never measured: " key
    srand(seed)
    if (match(outcome, /"gen_time": [0-9.]+/)) {
        time = substr(outcome, RSTART + 12, RLENGTH - 12) * (1 + 0.02 * (rand() - rand()))
        sub(/"gen_time": [0-9.]+/, "\"gen_time\": " time, outcome)
    }
    print outcome
    exit outcome !~ /gen_time/
}
