#include "base/parallel.h"

#ifdef __APPLE__
#include <pthread/qos.h>
#endif

namespace propane {

void prefer_fast_cores() {
#ifdef __APPLE__
  pthread_set_qos_class_self_np(QOS_CLASS_USER_INITIATED, 0);  // If it fails, we are only slower.
#endif
}

}  // namespace propane
