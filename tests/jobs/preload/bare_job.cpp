// Links LibTorch and no MPI, and prints what the kernel knows of it.
#include <fstream>
#include <iostream>

int main() { std::cout << std::ifstream("/proc/self/status").rdbuf(); }
