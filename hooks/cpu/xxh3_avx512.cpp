#include "hooks/cpu/xxh3.h"

const apex_hooks::Xxh3 apex_hooks::kXxh3Avx512 = kXxh3OfThisFile;
