#pragma once

#include "data/dataset.h"
#include "job/job.h"
#include "job/model_spec.h"
#include "ops/model/model_graph.h"
#include "store/optimizers/kinds.h"

namespace lockstep {

inline constexpr std::uint64_t kMaxNegatives = std::uint64_t{1} << 20;  // Also of a softmax over all items.

// Chooses the text format where the model calls for it, and refuses data that its kind cannot take.
void match_data_to_model(Job& job);

// The sizes and the dropout of the kinds that have their own.
void default_sizes(Job& job);

// The sizes that follow from the others. A language model with model.init waits for follow_architecture().
void default_transformer(Job& job);

// Those of an optimizer of this name, for a model with few features.
optimizers::OptimizerSettings default_settings(const std::string& name, const ModelSettings& model,
                                               optimizers::WeightKind weights);

// Fills in the rates and the like that the job leaves open, by optimizer kind and by breadth_of() its data.
void default_optimizers(Job& job, double breadth = 1);

// Takes over what the model of model.init was trained with, where the job leaves it open.
void carry_on_from(const ModelSpec& earlier, Job& job);
// Before the data is read: a job that gives no length asks for a slice of its rows, to find one.
void default_validation(Job& job);

// The mean square length of a sample's features. With scaled numbers, it is about their count.
double breadth_of(const Job& job, const Dataset& dataset);
inline constexpr double kMostNarrowBreadth = 64;

// Writes in what was inferred from the data, and the rates, batch, length, stopping and lanes if the job
// leaves them open. None of them depends on [cluster].
void complete_job(Job& job, const Dataset& dataset, const ModelGraph& graph);

}  // namespace lockstep
