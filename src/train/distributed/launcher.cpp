#include "train/distributed/launcher.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <initializer_list>
#include <thread>

#include "base/error.h"
#include "base/module.h"
#include "base/parallel.h"

namespace propane::train {
namespace {

bool is_set(const char* variable) { return std::getenv(variable) != nullptr; }

std::optional<int> count_in(std::initializer_list<const char*> variables) {
  for (const char* variable : variables) {
    const char* text = std::getenv(variable);
    if (text == nullptr) continue;
    int count = 1;
    std::from_chars(text, text + std::strlen(text), count);
    return std::max(count, 1);
  }
  return std::nullopt;
}

// Copies that cannot reach each other would each train the same rows.
void refuse_copies(const char* variable) {
  const int copies = count_in({variable}).value_or(1);
  if (copies == 1) return;
  throw Error(
      "started as {} processes with no MPI between them; start it with mpirun or "
      "`srun --mpi=pmix`, or unset {} if they are separate runs",
      copies, variable);
}

int cores_of([[maybe_unused]] pid_t process) {
#ifdef __linux__
  cpu_set_t set;
  if (sched_getaffinity(process, sizeof(set), &set) == 0) return CPU_COUNT(&set);
#endif
  return static_cast<int>(std::max(std::thread::hardware_concurrency(), 1U));
}

}  // namespace

Launch Launch::read() {
  constexpr const char* kSrunTasks = "SLURM_STEP_NUM_TASKS";  // A batch script itself has none.
  // Open MPI's names come first, then MPICH's.
  Launch launch{count_in({"OMPI_COMM_WORLD_SIZE", "PMI_SIZE"}),
                count_in({"OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"}).value_or(1)};
  if (launch.ranks) return launch;
  if (is_set("PMIX_RANK")) return {.ranks = count_in({kSrunTasks})};
  refuse_copies(kSrunTasks);
  if (is_set("LOCAL_RANK")) refuse_copies("WORLD_SIZE");  // torchrun sets these.
  return {};
}

const mpi::Module& load_mpi(const Launch& launch) {
  const std::string ranks = launch.ranks ? std::to_string(*launch.ranks) : "PMIx";
  const std::filesystem::path path = find_module("propane-mpi.so", "PROPANE_MPI_MODULE");
  if (!exists(path)) {
    throw Error(
        "started as {} ranks, but this propane was built without MPI (there is no {}); install "
        "Open MPI and build it again, or run it without mpirun",
        ranks, path.string());
  }
  try {
    // Open MPI's plug-ins need its symbols.
    return *static_cast<const mpi::Module*>(load_module(path, mpi::kSymbol, true));
  } catch (const Error& error) {
    throw Error(
        "started as {} ranks, but MPI cannot be loaded ({}); install the MPI that this propane "
        "was built with, or build it again",
        ranks, error.what());
  }
}

Cores Cores::read() { return {cores_of(getppid()), cores_of(0), thread_count()}; }

std::string advise_on_cores(const Cores& cores, int ranks_here, std::string_view threads_name) {
  const int share = std::max(cores.of_machine / ranks_here, 1);
  const std::string threads =
      ranks_here > 1 ? fmt::format(", and propane {} {}", threads_name, share) : "";
  if (cores.of_rank < share) {
    return fmt::format(
        "mpirun has bound it to {} of {} cores, which leaves some idle; give mpirun --bind-to "
        "none{}",
        cores.of_rank, cores.of_machine, threads);
  }
  if (ranks_here > 1 && cores.threads > share) {
    return fmt::format("{} ranks of {} threads each share {} cores; give {} {}", ranks_here,
                       cores.threads, cores.of_machine, threads_name, share);
  }
  return "";
}

}  // namespace propane::train
