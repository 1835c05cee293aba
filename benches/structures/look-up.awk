# awk -f look-up.awk TABLE KERNEL: prints what an evaluator would have, from the stored measurement.
# A kernel's key is its first line and the values of its knobs.
NR == FNR { split($0, fields, "\t"); outcomes[fields[1]] = fields[2]; next }
FNR == 1 { key = $0 }
/^#define .* tune:/ { key = key " " $3 }
/^#include <imintrin.h>/ { mistake = "fatal error: imintrin.h: No such file or directory" }
END {
    outcome = mistake ? mistake : (key in outcomes) ? outcomes[key] : "never measured: " key
    print outcome
    exit outcome !~ /gen_time/
}
