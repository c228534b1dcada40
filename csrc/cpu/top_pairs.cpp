// Top-k of a softmax over all (attribute, object) pairs, one image at a time, with no pair score stored.
//
// The bias table [attributes, objects] is read row by row. A first vector pass finds each row's maximum, a second sums
// the exponentials, and only rows whose maximum beats the current k-th best are then scanned into a heap.
#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "cpu/kernels.h"
#include "cpu/tasks.h"

namespace symnet::cpu {
namespace {

constexpr float kMinusInfinity = -std::numeric_limits<float>::infinity();
constexpr int64_t kPairsPerTask = 1 << 15;

struct Pair {
  float score;
  int64_t index;  // attribute * objects + object
};

bool better(const Pair& a, const Pair& b) { return a.score > b.score || (a.score == b.score && a.index < b.index); }

class ImageRanker {
 public:
  ImageRanker(const VectorKernels& kernels, const PairScores& scores, int64_t k)
      : kernels_(kernels), scores_(scores), k_(k), row_max_(scores.attributes) {}

  void rank(int64_t image, const TopPairs& top) {
    const int64_t objects = scores_.objects;
    const float* attribute = scores_.attribute_scores + image * scores_.attributes;
    const float* object = scores_.object_scores + image * objects;
    float peak = kMinusInfinity;
    for (int64_t a = 0; a < scores_.attributes; ++a) {
      row_max_[a] = kernels_.max_of_sum(object, bias(a), objects) + attribute[a];
      peak = std::max(peak, row_max_[a]);
    }
    double total = 0;
    for (int64_t a = 0; a < scores_.attributes; ++a) {
      total += kernels_.sum_of_exp(object, bias(a), attribute[a], peak, objects);
    }
    best_.clear();
    if (std::isfinite(total)) select(attribute, object);
    const float missing = std::isfinite(total) ? 0.0f : std::numeric_limits<float>::quiet_NaN();
    for (int64_t place = 0, at = image * k_; place < k_; ++place, ++at) {
      const bool found = place < static_cast<int64_t>(best_.size());
      top.probabilities[at] = found ? static_cast<float>(std::exp(best_[place].score - peak) / total) : missing;
      top.attributes[at] = found ? best_[place].index / objects : -1;
      top.objects[at] = found ? best_[place].index % objects : -1;
    }
  }

 private:
  const float* bias(int64_t attribute) const { return scores_.pair_bias + attribute * scores_.objects; }

  // Leaves the best pairs in best_, in order. While it fills, it is a heap with the worst of them in front.
  void select(const float* attribute, const float* object) {
    float bar = kMinusInfinity;
    for (int64_t a = 0; a < scores_.attributes; ++a) {
      for (int64_t o = 0; o < scores_.objects && row_max_[a] > bar; ++o) {
        const float score = (object[o] + bias(a)[o]) + attribute[a];
        if (score <= bar) continue;
        if (full()) {
          std::pop_heap(best_.begin(), best_.end(), better);
          best_.pop_back();
        }
        best_.push_back({score, a * scores_.objects + o});
        std::push_heap(best_.begin(), best_.end(), better);
        if (full()) bar = best_.front().score;
      }
    }
    std::sort_heap(best_.begin(), best_.end(), better);
  }

  bool full() const { return static_cast<int64_t>(best_.size()) == k_; }

  const VectorKernels& kernels_;
  const PairScores& scores_;
  const int64_t k_;
  std::vector<float> row_max_;
  std::vector<Pair> best_;
};

}  // namespace

void top_pairs(const Isa& isa, const Threads& threads, const PairScores& scores, int64_t k, const TopPairs& top) {
  const int64_t step = ceil_div(kPairsPerTask, scores.attributes * scores.objects);
  for_each_task(threads, ceil_div(scores.images, step), [&](int64_t task) {
    ImageRanker ranker(*isa.kernels, scores, k);
    const int64_t end = std::min(scores.images, (task + 1) * step);
    for (int64_t image = task * step; image < end; ++image) ranker.rank(image, top);
  });
}

}  // namespace symnet::cpu
