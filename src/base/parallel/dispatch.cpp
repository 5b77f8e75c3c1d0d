// Threads from libdispatch, which is Accelerate's own pool: two pools would compete for the cores.
#ifdef __APPLE__

#include <dispatch/dispatch.h>

#include "base/parallel/workers.h"

namespace propane {

void detail::run_workers(size_t workers, Work work, void* context) {
  dispatch_apply_f(workers, DISPATCH_APPLY_AUTO, context, work);  // It keeps the caller's priority.
}

}  // namespace propane

#endif
