// Top-k of a softmax over (attribute, object) pairs, one image at a time.
//
// Over all pairs, no score is stored. The bias table [attributes, objects] is read row by row: a first vector pass
// finds each row's maximum, a second sums the exponentials, and only rows whose maximum beats the current k-th best are
// then scanned into a heap. Over a list of candidates, their scores are gathered into one row and treated in the same
// way.
#include <algorithm>
#include <cmath>
#include <limits>
#include <stdexcept>
#include <tuple>
#include <vector>

#include "cpu/kernels.h"
#include "cpu/simd.h"
#include "cpu/tasks.h"

namespace symnet::cpu {
namespace {

constexpr float kMinusInfinity = -std::numeric_limits<float>::infinity();
constexpr int64_t kPairsPerTask = 1 << 13, kPairsCostingAnImage = 256;

using S = Simd<4>;
using Vec = S::Vec;
constexpr int kGroups = 16;

// Whether any of 16 scores exceeds the bar.
bool any_above(const float* scores, float bar) {
  S::Ints above{};
  for (int v = 0; v < 4; ++v) above |= S::load(scores + 4 * v) > bar;
  return S::reduce((S::Bits)above, [](auto a, auto b) { return a | b; });
}

// The k best of the pairs that are offered, which must come in the order of their indices.
class BestPairs {
 public:
  explicit BestPairs(int64_t k) : k_(k) {}

  // What a score must exceed to be kept.
  float bar() const { return bar_; }

  // Starts the bar just under the k-th best of 16 interleaved groups' maxima, which k of these scores reach. That
  // spares the heap most of its work, whose branches cannot be predicted.
  void raise_bar(const float* scores, int64_t count) {
    if (k_ > kGroups || count < kGroups) return;
    Vec maxima[4] = {S::load(scores), S::load(scores + 4), S::load(scores + 8), S::load(scores + 12)};
    for (int64_t first = kGroups; first + kGroups <= count; first += kGroups) {
      for (int v = 0; v < 4; ++v) maxima[v] = S::at_least(maxima[v], S::load(scores + first + 4 * v));
    }
    Vec bars = S::all(kMinusInfinity);
    for (const Vec some : maxima) {
      S::Ints reached_by{};
      for (int g = 0; g < kGroups; ++g) reached_by -= maxima[g / 4][g % 4] >= some;
      bars = reached_by >= static_cast<int32_t>(k_) ? S::at_least(bars, some) : bars;
    }
    const float bar = std::max({bars[0], bars[1], bars[2], bars[3]});
    bar_ = std::nextafter(bar, kMinusInfinity);
  }

  // While it fills, `best_` is a heap with the worst in front.
  void keep(float score, int64_t attribute, int64_t object) {
    if (full()) {
      std::pop_heap(best_.begin(), best_.end(), better);
      best_.pop_back();
    }
    best_.push_back({score, attribute, object});
    std::push_heap(best_.begin(), best_.end(), better);
    if (full()) bar_ = best_.front().score;
  }

  // `total` is the sum of exp(score - peak). This leaves the object ready for the next image.
  void write(int64_t image, float peak, double total, const TopPairs& top) {
    if (!std::isfinite(total)) best_.clear();
    std::sort_heap(best_.begin(), best_.end(), better);
    const float missing = std::isfinite(total) ? 0.0f : std::numeric_limits<float>::quiet_NaN();
    for (int64_t place = 0, at = image * k_; place < k_; ++place, ++at) {
      const bool found = place < static_cast<int64_t>(best_.size());
      top.probabilities[at] = found ? static_cast<float>(std::exp(best_[place].score - peak) / total) : missing;
      top.attributes[at] = found ? best_[place].attribute : -1;
      top.objects[at] = found ? best_[place].object : -1;
    }
    best_.clear();
    bar_ = kMinusInfinity;
  }

 private:
  struct Pair {
    float score;
    int64_t attribute, object;
  };
  static constexpr auto better = [](const Pair& a, const Pair& b) {
    return a.score > b.score ||
           (a.score == b.score && std::tie(a.attribute, a.object) < std::tie(b.attribute, b.object));
  };

  bool full() const { return static_cast<int64_t>(best_.size()) == k_; }

  const int64_t k_;
  float bar_ = kMinusInfinity;
  std::vector<Pair> best_;
};

class TableRanker {
 public:
  TableRanker(const VectorKernels& kernels, const PairScores& scores, int64_t k)
      : kernels_(kernels), scores_(scores), row_max_(scores.attributes), best_(k) {}

  void rank(int64_t image, const TopPairs& top) {
    const int64_t objects = scores_.objects;
    const float* attribute = scores_.attribute_scores + image * scores_.attributes;
    const float* object = scores_.object_scores + image * objects;
    float peak = kMinusInfinity;
    for (int64_t a = 0; a < scores_.attributes; ++a) {
      row_max_[a] = kernels_.max_of_sum(object, bias(a), objects) + attribute[a];
      peak = std::max(peak, row_max_[a]);
    }
    best_.raise_bar(row_max_.data(), scores_.attributes);
    double total = 0;
    for (int64_t a = 0; a < scores_.attributes; ++a) {
      total += kernels_.sum_of_exp(object, bias(a), attribute[a], peak, objects);
      for (int64_t o = 0; o < objects && row_max_[a] > best_.bar(); ++o) {
        const float score = (object[o] + bias(a)[o]) + attribute[a];
        if (score > best_.bar()) best_.keep(score, a, o);
      }
    }
    best_.write(image, peak, total, top);
  }

 private:
  const float* bias(int64_t attribute) const { return scores_.pair_bias + attribute * scores_.objects; }

  const VectorKernels& kernels_;
  const PairScores& scores_;
  std::vector<float> row_max_;
  BestPairs best_;
};

struct CandidateList {
  CandidateList(const PairScores& scores, const int64_t* indices, int64_t count)
      : attribute(count), object(count), bias(count) {
    for (int64_t i = 0, a = 0; i < count; ++i) {
      if (indices[i] <= (i ? indices[i - 1] : -1) || indices[i] >= scores.attributes * scores.objects) {
        throw std::invalid_argument("candidates must rise from 0 to at most " +
                                    std::to_string(scores.attributes * scores.objects - 1) + ", got " +
                                    std::to_string(indices[i]) + " in place " + std::to_string(i));
      }
      while (indices[i] >= (a + 1) * scores.objects) ++a;
      attribute[i] = a, object[i] = indices[i] - a * scores.objects, bias[i] = scores.pair_bias[indices[i]];
    }
  }

  std::vector<int64_t> attribute, object;
  std::vector<float> bias;
};

class ListRanker {
 public:
  ListRanker(const VectorKernels& kernels, const PairScores& scores, const CandidateList& list, int64_t k)
      : kernels_(kernels), scores_(scores), list_(list), gathered_(list.bias.size()), best_(k) {}

  void rank(int64_t image, const TopPairs& top) {
    constexpr int64_t kRun = 256;  // short enough for float sums to keep their digits
    const float* attribute = scores_.attribute_scores + image * scores_.attributes;
    const float* object = scores_.object_scores + image * scores_.objects;
    const float* bias = list_.bias.data();
    float* const gathered = gathered_.data();
    const int64_t count = gathered_.size();
    const int64_t *of_attribute = list_.attribute.data(), *of_object = list_.object.data();
    _Pragma("GCC unroll 4") for (int64_t i = 0; i < count; ++i) gathered[i] =
        attribute[of_attribute[i]] + object[of_object[i]];
    const float peak = kernels_.max_of_sum(gathered, bias, count);
    double total = 0;
    for (int64_t first = 0; first < count; first += kRun) {
      total += kernels_.sum_of_exp(gathered + first, bias + first, 0, peak, std::min(kRun, count - first));
    }
    for (int64_t i = 0; i < count; ++i) gathered[i] += bias[i];
    best_.raise_bar(gathered, count);
    for (int64_t first = 0; first < count; first += kGroups) {
      if (first + kGroups <= count && !any_above(gathered + first, best_.bar())) continue;
      for (int64_t i = first; i < std::min(first + kGroups, count); ++i) {
        if (gathered[i] > best_.bar()) best_.keep(gathered[i], list_.attribute[i], list_.object[i]);
      }
    }
    best_.write(image, peak, total, top);
  }

 private:
  const VectorKernels& kernels_;
  const PairScores& scores_;
  const CandidateList& list_;
  std::vector<float> gathered_;
  BestPairs best_;
};

template <typename MakeRanker>
void rank_images(const Threads& threads, int64_t images, int64_t pairs, const TopPairs& top, const MakeRanker& make) {
  const int64_t step = ceil_div(kPairsPerTask, pairs + kPairsCostingAnImage);
  for_each_task(threads, ceil_div(images, step), [&](int64_t task) {
    auto ranker = make();
    for (int64_t image = task * step; image < std::min(images, (task + 1) * step); ++image) ranker.rank(image, top);
  });
}

}  // namespace

void top_pairs(const Isa& isa, const Threads& threads, const PairScores& scores, int64_t k, const TopPairs& top) {
  rank_images(threads, scores.images, scores.attributes * scores.objects, top,
              [&] { return TableRanker(*isa.kernels, scores, k); });
}

void top_pairs_among(const Isa& isa, const Threads& threads, const PairScores& scores, const int64_t* candidates,
                     int64_t count, int64_t k, const TopPairs& top) {
  const CandidateList list(scores, candidates, count);
  rank_images(threads, scores.images, count, top, [&] { return ListRanker(*isa.kernels, scores, list, k); });
}

}  // namespace symnet::cpu
