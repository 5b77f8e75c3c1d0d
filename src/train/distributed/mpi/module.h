// What the program asks of MPI. It lives in a module of its own, loaded only under mpirun, so that
// nothing else needs MPI's headers or its library.
#pragma once

#include <cstddef>

namespace propane::mpi {

// Every rank makes the same calls in the same order, from one thread at a time. If one fails, MPI
// ends the job.
struct Module {
  // Returns false, and leaves MPI again, if MPI allows no calls from a second thread.
  bool (*join)(int* rank, int* size);
  void (*leave)();
  // `all` gets every rank's `mine`, in order. It sleeps if the others are long in coming.
  void (*gather)(const void* mine, void* all, int size_bytes);
  void (*broadcast)(void* data, size_t size_bytes, int root);
  void (*sum)(float* values, int count);
};

// This names the module's one symbol, a Module. Its number changes whenever Module does.
inline constexpr const char* kSymbol = "propane_mpi_1";

}  // namespace propane::mpi
