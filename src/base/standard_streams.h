// Keeps what is printed out of the files that propane writes.
#pragma once

namespace propane {

// If descriptor 0, 1 or 2 is closed, the next file to be opened would take its number. This fills
// the gap with a descriptor that fails as the closed one did.
void reserve_standard_streams();

}  // namespace propane
