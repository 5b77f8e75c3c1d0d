#include "train/optimizer.h"

#include <algorithm>
#include <cmath>

#include "kernels/convert.h"
#include "kernels/optimizer.h"
#include "kernels/orthogonalize.h"

namespace propane::train {
namespace {

using graph::Role;
using kernels::convert;
using kernels::Matrix;
using kernels::Write;

bool suits_muon(Role role) {
  return role == Role::kProjection || role == Role::kAdapterA || role == Role::kAdapterB;
}

// Turns a whole parameter's gradient into Muon's direction, with Nesterov's momentum.
void find_direction(std::span<float> gradient, std::span<float> momentum, int64_t rows,
                    float factor) {
  constexpr float kMomentum = 0.95F;
  const Matrix g = Matrix::of(gradient, rows), m = Matrix::of(momentum, rows);
  convert(g, g, factor * (1 - kMomentum));
  convert(m, m, kMomentum);
  convert(g, m, 1, Write::kAdd);
  convert(m, g, kMomentum, Write::kAdd);
  kernels::orthogonalize(gradient, rows);
}

// Devices stack and tile their working copies differently, so the direction is always found for the
// whole parameter, at its first slice.
Norms muon(const Update& update, float factor, const runtime::Slice& slice,
           runtime::Session& session, runtime::TensorSet& momenta) {
  const graph::Parameter& parameter = slice.parameter;
  const Shape& shape = parameter.shape;
  if (slice.offset == parameter.offset) {
    find_direction(session.gradients().subspan(parameter.offset, shape.elements()),
                   momenta[parameter], shape.rows(), factor);
  }
  const auto part_of = [&](std::span<float> all) {
    return Matrix::of(all.subspan(slice.offset, slice.copy.rows * shape.cols()), slice.copy.rows);
  };
  const Matrix weights = part_of(session.weights().trained().all());
  // This makes an update about as large as AdamW's (Liu et al., 2025), so one rate serves both.
  const float size = 0.2F * std::sqrt(static_cast<float>(std::max(shape.rows(), shape.cols())));
  convert(weights, weights, 1 - update.learning_rate * update.weight_decay);
  convert(part_of(session.gradients()), weights, -update.learning_rate * size, Write::kAdd);
  if (slice.copy.data != nullptr) convert(weights, slice.copy, slice.copy_factor);
  return slice.measures ? kernels::norms_of(weights) : Norms{};
}

}  // namespace

void apply(const Update& update, double norm, runtime::Session& session,
           runtime::TensorSet& first_moments, runtime::TensorSet& second_moments) {
  const double clipping = update.clip > 0 ? std::min(1.0, update.clip / (norm + 1e-6)) : 1;
  const auto factor = static_cast<float>(session.gradient_factor() * clipping);
  const auto update_slice = [&](const runtime::Slice& slice) {
    if (update.optimizer == Optimizer::kMuon && suits_muon(slice.parameter.role)) {
      return muon(update, factor, slice, session, first_moments);
    }
    const int64_t at = slice.offset;
    return kernels::adamw(
        {factor, update.learning_rate, slice.parameter.decays() ? update.weight_decay : 0,
         update.beta1, update.beta2, update.epsilon, update.step},
        {&session.weights().trained().all()[at], &session.gradients()[at], &first_moments.all()[at],
         &second_moments.all()[at], slice.copy, slice.copy_factor, slice.measures});
  };
  session.update_weights(update.step, std::cref(update_slice));  // A reference allocates nothing.
}

}  // namespace propane::train
