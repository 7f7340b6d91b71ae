#include <apex_hooks/devices.h>

int main() { return apex_hooks::find_device("NVIDIA H100 80GB HBM3") && !apex_hooks::find_device("abacus") ? 0 : 1; }
