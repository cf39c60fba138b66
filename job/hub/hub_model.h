#pragma once

#include <array>
#include <map>
#include <span>
#include <string>

#include "job/hub/hub_names.h"
#include "job/stored_model.h"
#include "store/model_file/weight_files.h"

// A model in Hugging Face's folder layout.
namespace lockstep::hub {

inline constexpr const char* kTokenizerFile = "tokenizer.json";
inline constexpr const char* kTokenizerConfigFile = "tokenizer_config.json";
// A model carries these, and its export has them again. Those from kFirstOfTokenizer on describe the
// tokenizer.
inline constexpr std::array kSmallFiles{"config.json", "generation_config.json", kTokenizerConfigFile,
                                        "special_tokens_map.json", "chat_template.jinja"};
inline constexpr std::size_t kFirstOfTokenizer = 2;

bool is_hub_folder(storage::Files& files, const std::string& path);

class HubModel {
 public:
  // Throws bad_input unless the folder holds a whole model of a kind that Lockstep has, and nothing more.
  HubModel(storage::Files& files, const std::string& folder);

  const ModelSpec& spec() const { return spec_; }
  const WeightLayout& layout() const { return graph_->weights; }
  // It reads all the weights.
  Hash128 digest() const;

  // Some elements of one of the layout's parameters. Safe from any thread.
  void read(const std::string& parameter, std::size_t first, std::span<float> values) const;
  // With all its weights in memory.
  StoredModel stored() const;

 private:
  void find_tensors(const ModelSettings& model, const std::string& path);
  void read(const Tensor& tensor, std::size_t first, std::span<float> values) const;

  ModelSpec spec_;
  std::shared_ptr<const ModelGraph> graph_;
  model_file::WeightFiles stored_;
  std::map<std::string, std::vector<Tensor>> tensors_;  // By parameter.
};

}  // namespace lockstep::hub
