// What mpirun or another launcher has set up for this process.
#pragma once

#include <optional>
#include <string>

#include "train/distributed/mpi/module.h"

namespace propane::train {

// It is read from the environment, without starting MPI. Outside mpirun there is one rank.
struct Launch {
  std::optional<int> ranks = 1;  // It is empty if only MPI can tell.
  int ranks_here = 1;            // This many ranks are on this machine.

  // Throws Error if several processes were started that MPI cannot join.
  static Launch read();
};

// The module stays loaded. Throws Error if this propane has none, or MPI's library is missing.
const mpi::Module& load_mpi(const Launch& launch);

struct Cores {
  int of_machine = 1;  // The launcher may use these.
  int of_rank = 1;     // It has bound this process to these.
  int threads = 1;

  static Cores read();
};

// Returns a sentence if the ranks on a machine leave its cores idle or crowd them, or else "".
// `threads_name` is what the user calls the number of threads.
std::string advise_on_cores(const Cores& cores, int ranks_here, std::string_view threads_name);

}  // namespace propane::train
