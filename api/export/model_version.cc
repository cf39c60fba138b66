#include "api/export/model_version.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <ranges>

#include "api/output/export_folder.h"
#include "api/output/run_files.h"
#include "base/log.h"
#include "base/storage/paths.h"
#include "base/text.h"
#include "store/model_file/delta_file.h"
#include "store/model_file/weight_files.h"

namespace lockstep::exports {
namespace {

std::string texts_in(const std::filesystem::path& folder) {
  const std::string path = folder / output::kCategoryTextsFile;
  return storage::real_files().exists(path) ? path : "";
}

// The sound ones in these folders.
std::vector<Link> links_in(const std::vector<std::string>& folders) {
  std::vector<Link> links;
  for (const std::filesystem::path folder : folders) {
    for (const storage::Entry& entry : storage::entries_of(folder)) {
      try {
        if (std::optional<Link> link = entry.is_folder ? link_in(folder / entry.name) : std::nullopt)
          links.push_back(std::move(*link));
      } catch (const Error& error) {
        if (error.kind() != Error::Kind::kBadInput) throw;
        log_debug(error.what());
      }
    }
  }
  return links;
}

}  // namespace

Version Version::of(StoredModel model, std::string category_texts) {
  const std::string all = fmt::format("{} {} {}", model_file::digest_of_weights(model).hex(),
                                      name_of(model.row_type), model.description);
  return {std::move(model), hash128(all.data(), all.size()).hex(), std::move(category_texts)};
}

std::optional<Link> link_in(const std::string& folder) {
  const Json description = output::export_description(folder);
  if (description.empty() || description.contains("layout")) return std::nullopt;
  return Link{folder, description.value(kModelChecksumKey, ""), description.value(kParentKey, "")};
}

Version open_whole(const std::string& path) {
  const std::string file = output::model_path(path);
  return Version::of(read_model_file(storage::real_files(), file),
                     texts_in(std::filesystem::path(file).parent_path()));
}

Version open_step(const std::string& run, std::uint64_t step) {
  const checkpoint::CheckpointDir checkpoints(storage::real_files(), run);
  const std::vector<std::uint64_t> steps = checkpoints.steps();
  if (std::ranges::count(steps, step) == 0) {
    constexpr std::size_t kMostNamed = 10;
    throw bad_input(
        {run}, fmt::format("there is no checkpoint of step {} here", step),
        steps.empty()
            ? "give a run's folder"
            : fmt::format("the latest are of steps {}",
                          fmt::join(std::span(steps).last(std::min(steps.size(), kMostNamed)), ", ")));
  }
  StoredModel model = model_of(storage::real_files(), checkpoints.read(step));
  read_decimal_note(storage::real_files(), run, model.spec.schema);
  return Version::of(std::move(model), texts_in(run));
}

Version with_delta(const Version& parent, const std::string& delta) {
  storage::Files& files = storage::real_files();
  const std::optional<Link> link = link_in(delta);
  if (!link || link->parent.empty())
    throw bad_input({delta}, files.exists(delta) ? "this is not a delta" : "there is no such folder",
                    "give a folder that lockstep export --since wrote");
  if (link->parent != parent.checksum) {
    throw bad_input({delta},
                    fmt::format("this delta follows the model {}, and not {}", link->parent, parent.checksum),
                    "give every delta since the export, in order");
  }
  output::check_exported_files(delta);
  const model_file::WeightFiles stored(files, std::filesystem::path(delta) / model_file::kDeltaFile);
  const std::string& description = model_file::description_in_delta(stored);
  ModelSpec spec = ModelSpec::from_json(description, {delta});
  read_decimal_note(files, delta, spec.schema);
  const std::shared_ptr<const ModelGraph> graph =
      description == parent.model.description ? parent.model.graph : spec.graph(0);
  return {{model_file::apply_delta(files, parent.model, stored, graph->weights), std::move(spec), graph},
          link->checksum,
          texts_in(delta)};
}

Version version_among(std::vector<Link> links, const std::string& checksum, const Origin& where,
                      const std::optional<Version>& at_hand) {
  std::ranges::stable_partition(links, &std::string::empty, &Link::parent);
  std::multimap<std::string, Link> unused;
  for (Link& link : links) unused.emplace(link.checksum, std::move(link));
  std::vector<Link> chain;
  for (std::string wanted = checksum; !wanted.empty() && !(at_hand && at_hand->checksum == wanted);
       wanted = chain.back().parent) {
    // The checksum of an earlier release's export takes a while to find.
    while (!unused.contains(wanted) && unused.contains("")) {
      auto entry = unused.extract("");
      entry.key() = open_whole(entry.mapped().folder).checksum;
      unused.insert(std::move(entry));
    }
    if (!unused.contains(wanted))
      throw bad_input(where, "no export here or beside it holds the model " + quoted_text(wanted));
    chain.push_back(unused.extract(unused.lower_bound(wanted)).mapped());
  }
  std::optional<Version> version = at_hand;
  for (const Link& link : chain | std::views::reverse)
    version = version && !link.parent.empty() ? with_delta(*version, link.folder) : open_whole(link.folder);
  if (!version) throw bad_input(where, "no version is named");
  return std::move(*version);
}

Version open_version(const std::string& path, const std::vector<std::string>& also) {
  const std::optional<Link> link = link_in(path);
  if (!link || link->parent.empty()) return open_whole(path);
  std::vector<std::string> folders = also;
  folders.push_back(storage::full_path(path + "/.."));
  try {
    return with_delta(version_among(links_in(folders), link->parent, {path}), path);
  } catch (const Error& error) {
    if (error.where().file != path) throw;
    throw bad_input({path}, "this is a delta, and " + error.cause(),
                    "put its parents beside it, or make a whole export with lockstep apply");
  }
}

}  // namespace lockstep::exports
