#pragma once

#include <span>
#include <vector>

#include "base/parameter_slice.h"
#include "ops/model/program.h"

namespace lockstep {

// Some lanes on their way through a program, a leg at a time. Between two legs it holds only activations and
// unfinished gradients. The program and the feed must outlive it.
class Pass {
 public:
  // `lanes` lanes of the feed from its lane `first`: a power of two in training, and otherwise one.
  Pass(const Program& program, const Feed& feed, std::size_t first = 0, std::size_t lanes = 1,
       Program::Weights whole = {});

  // Takes the legs in order, each with the weights that it reads. Returns the gradients that the leg has
  // finished, summed over the lanes in the binary tree.
  std::vector<DensePiece> run(const Leg& leg, std::span<const Array<float>> weights);

  // After the last leg of a prediction, it writes a row for each of the feed's samples: the first result and
  // then, if there is room, the others.
  void copy_results(Matrix outputs) const;

 private:
  // Lanes that run as one.
  struct Launch {
    std::size_t first = 0;
    Array<float> workspace;
    std::vector<Array<float>> gradients;  // By parameter, with a row for each lane.
    std::vector<float*> buffers;
  };

  void run(Launch& launch, const Leg& leg, std::span<const Array<float>> weights) const;
  Array<float> sum_of(std::size_t parameter);

  const Program& program_;
  const Feed& feed_;
  Program::Weights whole_;
  std::size_t launch_lanes_;
  std::vector<Launch> launches_;
};

}  // namespace lockstep
