// A model that is one file.
#pragma once

#include "base/notice.h"
#include "formats/flat_model.h"

namespace propane::formats {

// Opens a llama2.c model or a maderix/ANE checkpoint, told apart by content. Throws Error for any
// other file, and says what it is if it can tell.
FlatModel open_model_file(const std::filesystem::path& path, const Notify& notify);

}  // namespace propane::formats
