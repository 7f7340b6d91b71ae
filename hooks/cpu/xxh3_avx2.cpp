#include "hooks/cpu/xxh3.h"

const apex_hooks::Xxh3 apex_hooks::kXxh3Avx2 = kXxh3OfThisFile;
