target_sources(apex_hooks_hooks PRIVATE
  attention_costs.cpp audience.cpp band.cpp book.cpp boxed_kernels.cpp bypass.cpp call.cpp compiled_run.cpp
  costs.cpp flops.cpp formulas.cpp install.cpp ledger.cpp lookouts.cpp meter.cpp notes.cpp recorder.cpp sharing.cpp
  unboxed_kernels.cpp visit.cpp weights.cpp)
