// `config.json`, as transformers 4 and 5 spell it.
#pragma once

#include <string>
#include <string_view>

#include "base/dtype.h"
#include "base/notice.h"
#include "model/config.h"

namespace propane::model {

// Throws an Error that names `source` and the field, for a value that makes no sense or that asks
// for mathematics which propane does not have.
Config parse_config(std::string_view text, const std::string& source,
                    const Notify& notify = ignore_notice);

// In a form that both versions read. `dtype` is that of the weights beside it.
std::string print_config(const Config& config, DType dtype = DType::kF32);

}  // namespace propane::model
