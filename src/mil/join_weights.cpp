#include "mil/join_weights.h"

#include <utility>

#include "base/error.h"
#include "mil/dataflow.h"
#include "mil/values.h"
#include "mil/weight_file.h"

namespace propane::mil {
namespace {

std::vector<BlobRef*> blob_refs(Program& program) {
  std::vector<BlobRef*> refs;
  for (Function& function : program.functions) {
    for (Operation& op : function.operations) {
      for_each_value(op, [&](Value& value) {
        if (auto* ref = std::get_if<BlobRef>(&value.data)) refs.push_back(ref);
      });
    }
  }
  return refs;
}

Blob find_blob(const BlobRef& ref, const std::map<std::string, Bytes>& files) {
  const auto file = files.find(ref.path);
  if (file == files.end()) {
    throw Error("the program reads the weight file {}; give a file of that path", quote(ref.path));
  }
  try {
    return read_blob(file->second, ref.offset);
  } catch (const Error& error) {
    throw Error("{}: {}", ref.path, error.what());
  }
}

}  // namespace

std::vector<std::byte> join_weights(Program& program, const std::map<std::string, Bytes>& files) {
  WeightWriter joined;
  std::map<std::pair<std::string, uint64_t>, uint64_t> offsets;
  for (BlobRef* ref : blob_refs(program)) {
    const auto [place, is_new] = offsets.try_emplace({ref->path, ref->offset});
    if (is_new) {
      const Blob blob = find_blob(*ref, files);
      place->second = joined.add(blob.dtype, blob.data, blob.padding_bits);
    }
    *ref = {std::string(kWeightPath), place->second};
  }
  return std::move(joined).take();
}

}  // namespace propane::mil
