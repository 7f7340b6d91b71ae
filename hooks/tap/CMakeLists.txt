target_sources(apex_hooks_hooks PRIVATE
  attention_costs.cpp audience.cpp band.cpp book.cpp boxed_kernels.cpp bypass.cpp call.cpp compiled_run.cpp
  costs.cpp flops.cpp formulas.cpp install.cpp ledger.cpp lookouts.cpp meter.cpp notes.cpp recorder.cpp sharing.cpp
  unboxed_kernels.cpp visit.cpp weights.cpp)
target_compile_options(apex_hooks_hooks PRIVATE -fno-plt) # a stub for each call into LibTorch is one more line to fetch
