#pragma once

#include <map>
#include <string>
#include <vector>

#include "job/model_spec.h"

// The built-in model kinds, each as the layer list that a user could have written.
namespace lockstep::kinds {

using Names = std::vector<std::string>;
using Settings = std::map<std::string, LayerSetting>;

inline constexpr double kFactorScale = 0.01;

inline LayerSetting whole(std::size_t count) { return static_cast<std::int64_t>(count); }

// A list of layers that a kind adds to. Each method adds some, and returns the name of the last.
class Designer {
 public:
  Designer(const Job& job, const Schema& data, Sums sums, const ModelSpec* init);

  std::string add(const std::string& name, const char* op, Names inputs, Settings settings = {});
  std::string linear(const std::string& name, const std::string& input, std::size_t width,
                     Settings settings = {});
  // A linear layer for each vector of its input.
  std::string each(const std::string& name, const std::string& input, std::size_t width,
                   Settings settings = {});
  std::string rectified(const std::string& name, const std::string& input, std::size_t width);
  // A single part stays as it is.
  std::string joined(const std::string& name, const char* op, const Names& parts);
  std::string dropped(const std::string& name, const std::string& input);
  std::string tower(const std::string& prefix, std::string input, const std::vector<std::uint64_t>& widths);
  std::string table(const std::string& name, std::size_t dim, double scale, Settings settings = {});
  // The embeddings and the numbers.
  std::string flat_features();
  std::string attention(const std::string& block, const std::string& input, bool causal);
  std::string norm(const std::string& name, const char* op, const std::string& input);
  // The linear layer whose result a block adds to its input.
  std::string residual(const std::string& name, const std::string& input, std::size_t inputs,
                       Settings settings = {});
  // A pre-norm transformer block.
  std::string causal_block(const std::string& block, std::string x);

  // Null unless the earlier model has it.
  const Layer* earlier_layer(const std::string& name) const;
  // Throws on libsvm data. `need` says what the kind does with columns.
  void expect_columns(const char* need) const;

  const ModelSettings& model;
  const Schema& schema;
  const ModelSpec* earlier;  // That of model.init, or null.
  bool damped;
  Origin where;
  std::size_t outputs;
  std::size_t numbers;
  std::size_t categories;  // Columns of bags too.
  bool entries;
  std::vector<Layer> layers;
};

// rankers.cc
void linear_model(Designer& design);
void factorization_machine(Designer& design);
void dlrm(Designer& design);
void mlp(Designer& design);
void dcn(Designer& design);
void din(Designer& design);
void mmoe(Designer& design);

// transformers.cc
void encoder(Designer& design);
void gpt(Designer& design);
void llama(Designer& design);

// retrievers.cc
void two_tower(Designer& design);
void sasrec(Designer& design);
void hstu(Designer& design);

}  // namespace lockstep::kinds
