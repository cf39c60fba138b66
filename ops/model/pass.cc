#include "ops/model/pass.h"

#include "ops/compiler/executor.h"
#include "ops/primitives/matrices.h"

namespace lockstep {

Pass::Pass(const Program& program, const Feed& feed, std::size_t first, std::size_t lanes,
           Program::Weights whole)
    : program_(program),
      feed_(feed),
      whole_(std::move(whole)),
      launch_lanes_(std::min(lanes, program.launch_lanes_)) {
  const std::size_t parameters = program.model().streams ? program.model().weights.parameters.size() : 0;
  for (std::size_t lane = first; lane < first + lanes; lane += launch_lanes_) {
    Launch& launch = launches_.emplace_back(lane, program.workspace_for(launch_lanes_),
                                            std::vector<Array<float>>(parameters));
    float* losses = feed.losses == nullptr
                        ? nullptr
                        : feed.losses + program.range_of(feed, lane, launch_lanes_).first_sample();
    launch.buffers = {whole_.shared.data(), launch.workspace.data(), whole_.flat.data(), nullptr, losses};
    launch.buffers.resize(ir::kFirstCallerBuffer + weight_buffer(parameters));
  }
}

std::vector<DensePiece> Pass::run(const Leg& leg, std::span<const Array<float>> weights) {
  require(weights.size() == leg.reads.size(), "a leg has its weights");
  program_.kernels_->for_each(launches_.size(), [&](std::size_t i) { run(launches_[i], leg, weights); });
  std::vector<DensePiece> sums;
  sums.reserve(leg.finishes.size());
  for (const std::size_t number : leg.finishes)
    sums.push_back({program_.model().weights.parameters[number].offset, sum_of(number)});
  return sums;
}

void Pass::run(Launch& launch, const Leg& leg, std::span<const Array<float>> weights) const {
  Kernels& kernels = *program_.kernels_;
  const std::span buffers = std::span(launch.buffers).subspan(ir::kFirstCallerBuffer);
  for (std::size_t i = 0; i < weights.size(); ++i) buffers[weight_buffer(leg.reads[i])] = weights[i].data();
  for (const std::size_t number : leg.begins) {
    const Parameter& parameter = program_.model().weights.parameters[number];
    const std::size_t padded = parameter.padded_size();
    float* rows =
        (launch.gradients[number] = kernels.device().allocate<float>(launch_lanes_ * padded)).data();
    buffers[gradient_buffer(number)] = rows;
    ir::clear(kernels,
              packed_matrix(rows, launch_lanes_, padded).columns(parameter.size, padded - parameter.size));
  }
  const ir::Executable& executable = *program_.executable_;
  ir::Frame(executable, executable.plan().lanes, kernels,
            program_.range_of(feed_, launch.first, launch_lanes_), launch.buffers, leg.first_wave,
            leg.end_wave)
      .run();
}

Array<float> Pass::sum_of(std::size_t parameter) {
  Kernels& kernels = *program_.kernels_;
  std::vector<Array<float>> sums;
  for (Launch& launch : launches_) {
    Array<float>& sum = sums.emplace_back(std::exchange(launch.gradients[parameter], {}));
    if (launch_lanes_ == 1) continue;
    // The last sum goes to a block of its own: a view of the first row would keep the others alive.
    const Array<float> rows =
        std::exchange(sum, kernels.device().allocate<float>(sum.size() / launch_lanes_));
    const std::size_t half = rows.size() / 2;
    for (const std::size_t first : {std::size_t{0}, half})
      kernels.sum_lanes({packed_matrix(rows.data() + first, launch_lanes_ / 2, sum.size())});
    const auto blocks = [&](float* data) {
      return packed_matrix(data, sum.size() / kDenseBlock, kDenseBlock);
    };
    kernels.run(kernel::Combine{kernel::Operator::kAdd, blocks(rows.data()), blocks(rows.data() + half),
                                blocks(sum.data())});
  }
  for (std::size_t apart = 1; apart < sums.size(); apart *= 2) {
    for (std::size_t i = 0; i < sums.size(); i += 2 * apart) add_into(kernels, sums[i], sums[i + apart]);
  }
  return sums[0];
}

void Pass::copy_results(Matrix outputs) const {
  const ir::Executable& executable = *program_.executable_;
  require(feed_.samples <= executable.plan().lane_rows && outputs.rows == feed_.samples,
          "a prediction fits one lane");
  const ir::Frame frame(executable, executable.plan().lanes, *program_.kernels_,
                        program_.range_of(feed_, 0, 1), launches_[0].buffers, 0, 0);
  for (std::size_t i = 0, column = 0; column < outputs.width; ++i) {
    const Matrix result = frame.result(i).row_range(0, feed_.samples);
    ir::copy_rows(*program_.kernels_, result, outputs.columns(column, result.width));
    column += result.width;
  }
}

}  // namespace lockstep
