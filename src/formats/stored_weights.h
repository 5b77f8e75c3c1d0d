// A model's weights where they lie in mapped files, whatever the files' format.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/dtype.h"
#include "base/mapped_file.h"
#include "graph/parameter.h"

namespace propane::formats {

// A mapped file whose pages count towards the process's memory only while they are being read.
class WeightFile {
 public:
  // Throws Error if it cannot be mapped.
  explicit WeightFile(const std::filesystem::path& path);

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] Bytes bytes() const { return file_.bytes(); }
  [[nodiscard]] std::string_view text() const { return file_.text(); }
  [[nodiscard]] bool has_changed() const { return file_.has_changed(); }
  // Gives back the pages around a part of bytes(). It can still be read.
  void release(Bytes part) const;
  // Hands `use` a part of bytes() in order, and releases each piece after it.
  void scan(Bytes part, const std::function<void(Bytes)>& use) const;

 private:
  std::string name_;
  MappedFile file_;
};

// Gives each row or column of a parameter its place in the file. It is null if the orders agree.
using Order = std::shared_ptr<const std::vector<int64_t>>;

struct StoredTensor {
  size_t file = 0;  // This indexes StoredWeights::files.
  Bytes data;       // It need not be aligned.
  DType dtype = DType::kF32;
  bool transposed = false;
  Order rows;
  Order cols;
  float factor = 1;  // It multiplies what the file holds.
  float offset = 0;  // It is added after the factor.
};

struct StoredWeights {
  std::vector<WeightFile> files;
  std::map<std::string, StoredTensor> tensors;  // The key is the parameter. Sizes are checked.

  // Returns the narrowest type that holds every weight exactly, except gains with an offset. Gains
  // are always kept in fp32.
  [[nodiscard]] DType dtype() const;
  // Acts as a model::ReadRows. Throws Error if a weight is not finite.
  void read(const graph::Parameter& parameter, int64_t first_row, std::span<float> values) const;
};

}  // namespace propane::formats
