#include "compiler/ane/cache_math.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "compiler/ane/attention_math.h"
#include "compiler/ane/scaling.h"

namespace propane::compiler {
namespace {

Tensor apply_mask(Tensor scores, graph::Mask shown) {
  const int64_t queries = scores.shape()[2], tokens = scores.shape()[3];
  if (tokens == 1) return scores;
  std::vector<float> mask(queries * tokens, kMasked);
  for (int64_t r = 0; r < queries; ++r) {
    const int64_t own = r / (queries / tokens);
    const int64_t seen = shown.window == 0 ? own + 1 : std::min(own + 1, shown.window);
    std::fill_n(&mask[r * tokens + own + 1 - seen], seen, 0.0F);
  }
  return scores + scores.builder->table({1, 1, queries, tokens}, mask);
}

}  // namespace

// The softmax is spelt out over the two sets of keys. Joining the keys would copy the cache, and
// parting joined probabilities would slice along the width.
// The engine's own softmax is also wrong on very long rows.
Tensor attend_beside_cache(const CacheOperands& in, graph::Mask mask, MicroBatch batch,
                           bool scaling, Monitor& monitor) {
  // Each row's keys count as heads of their own.
  const int64_t key_heads = in.cache.shape()[1] / 2, head_dim = in.cache.shape()[3];
  const auto fold = [&](Tensor x) {
    return fold_heads(x, key_heads / batch.rows, head_dim, batch);
  };
  const auto watched = [&](Tensor product) {
    monitor.require(monitor.read(reduce("reduce_max", unary("abs", product), 3)), kSafeForwardSum);
    return product;
  };

  // The scale comes first, since a pretrained model's unscaled scores can overflow.
  const Tensor q = fold(in.q * (1 / std::sqrt(static_cast<float>(head_dim))));
  Tensor past = watched(contract(q, false, slice(in.cache, 1, 0, key_heads), true));
  const Shape by_head = {1, key_heads / batch.rows, batch.rows * q.shape()[2], past.shape()[3]};
  past = reshape(reshape(past, by_head) + in.mask, past.shape());
  Tensor own = apply_mask(watched(contract(q, false, fold(in.k), true)), mask);

  const auto over_keys = [](const char* op, Tensor x) {
    return x.shape()[3] == 1 ? x : reduce(op, x, 3);
  };
  const Tensor most =
      binary("maximum", over_keys("reduce_max", past), over_keys("reduce_max", own));
  past = unary("exp", past - most);
  own = unary("exp", own - most);
  const float prescale = scaling ? kPrescale : 1;
  const Tensor total =
      (over_keys("reduce_sum", past) + over_keys("reduce_sum", own)) * (1 / prescale);

  const Tensor values = slice(in.cache, 1, key_heads, key_heads);
  const Tensor mixed = watched(contract(past / total, false, values, false)) +
                       watched(contract(own / total, false, fold(in.v), false));
  return unfold_heads(mixed * (1 / prescale), batch);
}

}  // namespace propane::compiler
