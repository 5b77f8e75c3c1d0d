#include "train/distributed/mpi/module.h"

#include <mpi.h>

#include <algorithm>
#include <chrono>
#include <thread>

namespace propane::mpi {
namespace {

bool join(int* rank, int* size) {
  int provided = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided);
  MPI_Comm_rank(MPI_COMM_WORLD, rank);
  MPI_Comm_size(MPI_COMM_WORLD, size);
  if (provided < MPI_THREAD_SERIALIZED) MPI_Finalize();
  return provided >= MPI_THREAD_SERIALIZED;
}

void leave() { MPI_Finalize(); }

// MPI's own waits spin, and this one lasts as long as rank 0 takes to load or to save.
void gather(const void* mine, void* all, int size_bytes) {
  using namespace std::chrono_literals;
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Iallgather(mine, size_bytes, MPI_BYTE, all, size_bytes, MPI_BYTE, MPI_COMM_WORLD, &request);
  const auto spin_until = std::chrono::steady_clock::now() + 1ms;
  for (int done = 0; MPI_Test(&request, &done, MPI_STATUS_IGNORE) == MPI_SUCCESS && done == 0;) {
    if (std::chrono::steady_clock::now() > spin_until) std::this_thread::sleep_for(100us);
  }
}

void broadcast(void* data, size_t size_bytes, int root) {
  constexpr size_t kPiece = size_t{1} << 30;  // MPI counts in int.
  for (size_t first = 0; first < size_bytes; first += kPiece) {
    MPI_Bcast(static_cast<char*>(data) + first,
              static_cast<int>(std::min(kPiece, size_bytes - first)), MPI_BYTE, root,
              MPI_COMM_WORLD);
  }
}

void sum(float* values, int count) {
  MPI_Allreduce(MPI_IN_PLACE, values, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
}

}  // namespace

extern "C" __attribute__((visibility("default")))
const Module propane_mpi_1 = {join, leave, gather, broadcast, sum};

}  // namespace propane::mpi
