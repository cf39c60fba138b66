#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "worker/scoring/scorer.h"

namespace lockstep::evaluation {

// Scores the next token or byte of a text that grows, on the CPU. It keeps the keys and values of what it has
// read, unless the model has layers that mix positions in other ways.
class Continuer {
 public:
  // No text will be longer than `longest`. The model must outlive it.
  Continuer(const StoredModel& model, std::size_t longest);

  // How much of a text's end the model can see.
  std::size_t window() const { return window_; }
  // The text is not empty, and fits the window. What it shares with the start of the last is not read again.
  Array<float> scores_after(std::span<const std::uint32_t> text);

 private:
  // Returns the results of the text's tokens from `first` on, as many as the program has positions.
  Array<float> read(const Program& program, std::span<const std::uint32_t> text, std::size_t first) const;
  Program program_for(ModelGraph graph) const;

  const StoredModel& model_;
  std::shared_ptr<Kernels> kernels_ = cpu_kernels();
  DenseWeights weights_;
  bool caches_;
  std::size_t window_;
  Program scoring_;                 // Of one position, or without a cache, of all.
  std::optional<Program> reading_;  // Of many, which only fill the cache.
  Array<float> cache_;
  std::vector<std::uint32_t> cached_;  // The tokens that it is of.
};

}  // namespace lockstep::evaluation
