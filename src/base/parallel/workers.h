// What a source of threads must give to workers.cpp, which builds parallel_for on it.
#pragma once

#include <cstddef>

namespace propane::detail {

using Work = void (*)(void* context, size_t worker);

// Calls work(context, i) for some i below `workers`, at the same time if it can, and waits for
// those calls. Any one of them will finish the job.
void run_workers(size_t workers, Work work, void* context);

}  // namespace propane::detail
