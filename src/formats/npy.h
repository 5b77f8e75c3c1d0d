// NumPy's .npy files.
#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/shape.h"

namespace propane::formats {

struct NpyArray {
  Shape shape;
  std::vector<double> values;  // The order is row-major.
};

// Reads versions 1.0 to 3.0, either byte order and Fortran order, of bools, integers, and floats of
// 2 to 8 bytes. Throws Error.
NpyArray read_npy(const std::filesystem::path& path);

// `descr` is NumPy's name of such a type, little-endian: "<f2", "|i1". The values must fit it.
void write_npy(const std::filesystem::path& path, std::string_view descr, const Shape& shape,
               std::span<const float> values);
// Returns all that comes before the values, for writing them a piece at a time.
std::string npy_header(std::string_view descr, const Shape& shape);

}  // namespace propane::formats
