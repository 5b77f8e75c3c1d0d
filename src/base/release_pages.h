// Reading a large mapped file without keeping it in memory.
#pragma once

#include "base/mapped_file.h"

namespace propane {

// Gives back the pages around `part` of `file`. They can still be read, from the disk.
void release_pages(const MappedFile& file, Bytes part);

}  // namespace propane
