// How a program refers to its weight file, as far as that shows without the file.
#include <algorithm>
#include <tuple>

#include "mil/values.h"
#include "mil/weight_file.h"
#include "target/rules/context.h"

namespace propane::target::rules {
namespace {

constexpr Rule kOffset{"R27", Grade::kConfirmed, "M4 Max",
                       "point at the blob's 64-byte record, not its data: the first is at 64"};
constexpr Rule kFiles{"R28", Grade::kConfirmed, "M2, M3",
                      "put every constant in @model_path/weights/weight.bin"};

struct Reference {
  const mil::BlobRef* blob;
  double size_bytes;
  mil::Location location;
};

std::vector<Reference> references(const mil::Function& function) {
  std::vector<Reference> found;
  for (const mil::Operation& op : function.operations) {
    mil::for_each_value(op, [&](const mil::Value& value) {
      if (const auto* blob = std::get_if<mil::BlobRef>(&value.data))
        found.push_back({blob, mil::size_bytes(value.type), op.location});
    });
  }
  return found;
}

void check_offsets(const Context& context, const std::vector<Reference>& sorted) {
  constexpr uint64_t kRecord = mil::kBlobAlignmentBytes;
  const Reference* previous = nullptr;
  for (const Reference& reference : sorted) {
    const uint64_t offset = reference.blob->offset;
    if (previous != nullptr && previous->blob->path != reference.blob->path) previous = nullptr;
    if (offset == 0 || offset % kRecord != 0 || offset == 2 * kRecord) {
      context.warn(kOffset, reference, "no record of a weight file starts at offset {}", offset);
    } else if (previous != nullptr && offset > previous->blob->offset &&
               static_cast<double>(offset - previous->blob->offset) <
                   kRecord + previous->size_bytes) {
      context.warn(kOffset, reference, "offset {} lies inside the blob at {}", offset,
                   previous->blob->offset);
    }
    previous = &reference;
  }
}

}  // namespace

void check_weights(const Context& context) {
  std::vector<Reference> all = references(context.function);
  const auto other = std::ranges::find_if(
      all, [&](const Reference& reference) { return reference.blob->path != all[0].blob->path; });
  if (other != all.end()) {
    context.error(kFiles, *other, "{} is a second weight file, which macOS 27 can refuse",
                  mil::quote(other->blob->path));
  }
  std::ranges::sort(all, {}, [](const Reference& reference) {
    return std::tie(reference.blob->path, reference.blob->offset, reference.location.line);
  });
  check_offsets(context, all);
}

}  // namespace propane::target::rules
