#include "data/rows/scan.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <deque>

#include "base/log.h"
#include "base/text.h"
#include "data/formats/chunks.h"
#include "data/rows/helpers.h"
#include "data/rows/packing.h"
#include "data/rows/shared_scan.h"
#include "devices/thread_pool.h"

namespace lockstep::data::rows {
namespace {

constexpr std::size_t kFewestFilesToShare = 8;

std::string claim_of(std::uint64_t file) { return std::to_string(file) + ".claim"; }
std::string rows_of(std::uint64_t file) { return std::to_string(file) + ".rows"; }

// The parsing of one file.
class FileScan {
 public:
  // Runs on any thread. What it returns runs in the order of the blocks.
  using Keep = std::function<std::function<void()>(const RowBlock&)>;

  FileScan(const ReadPlan& plan, const formats::FileLayout& layout, std::uint64_t file, TextCounts& counts,
           Keep keep)
      : parser_(plan, layout, file),
        counts_(counts),
        keep_(std::move(keep)),
        pipeline_(formats::ChunkSource::open(layout, parser_.positions(), plan.rule.version()), file,
                  [this](formats::Chunk& chunk) { return parse(chunk); }) {
    survey_.columns.resize(plan.columns.size());
  }

  formats::ChunkPipeline& pipeline() { return pipeline_; }
  // Once the pipeline is done.
  Survey finish() {
    if (!survey_.fault) survey_.fault = pipeline_.fault();
    return std::move(survey_);
  }

 private:
  formats::ChunkPipeline::Take parse(formats::Chunk& chunk) {
    ParsedChunk parsed = parser_.parse(chunk, &counts_);
    return [this, keep = keep_(parsed.rows), survey = std::move(parsed.survey)] {
      survey_.merge(survey);
      keep();
      return !survey_.fault;
    };
  }

  RowParser parser_;
  TextCounts& counts_;
  Keep keep_;
  Survey survey_;
  formats::ChunkPipeline pipeline_;
};

// What the files of one scan share.
struct ScanSetting {
  const ReadPlan& plan;
  std::span<const formats::FileLayout> files;
  Spill& spill;
  std::optional<SharedScan> shared_scan;
  TextCounts counts = TextCounts(plan.columns.size());
};

// One file's way into the spill: from a helper if it has been there, and otherwise by parsing.
class FileScanner {
 public:
  FileScanner(ScanSetting& setting, std::uint64_t file) : setting_(setting), file_(file) {}

  void advance(std::size_t chunks) {
    if (!scan_ && !start()) return;
    scan_->pipeline().advance(chunks);
    if (!scan_->pipeline().is_done()) return;
    survey_ = scan_->finish();
    scan_.reset();
    is_done_ = true;
  }

  bool is_done() const { return is_done_; }
  bool was_helped() const { return was_helped_; }
  double fraction() const { return scan_ ? scan_->pipeline().fraction() : is_done_ ? 1 : 0; }
  const std::string& path() const { return setting_.files[file_].path; }

  void append_to(Survey& survey) {
    survey.merge(survey_);
    for (Spill::Entry& entry : entries_) setting_.spill.append(std::move(entry));
  }

 private:
  // Returns whether there is anything left to do.
  bool start() {
    const std::optional<SharedScan>& shared_scan = setting_.shared_scan;
    is_done_ = was_helped_ = shared_scan && !shared_scan->claim(claim_of(file_)) && adopt(*shared_scan);
    if (is_done_) return false;
    entries_.clear();
    scan_ = std::make_unique<FileScan>(
        setting_.plan, setting_.files[file_], file_, setting_.counts, [this](const RowBlock& block) {
          return [this, entry = setting_.spill.store(block)] { entries_.push_back(entry); };
        });
    return true;
  }

  bool adopt(const SharedScan& shared_scan) {
    const bool is_whole = shared_scan.read(rows_of(file_), [&](std::string_view record) {
      RowBlock block;
      survey_ = {};
      unpack(record, block, survey_);
      entries_.push_back(setting_.spill.store(block));
    });
    shared_scan.remove(rows_of(file_));
    return is_whole;
  }

  ScanSetting& setting_;
  std::uint64_t file_;
  std::unique_ptr<FileScan> scan_;
  std::vector<Spill::Entry> entries_;
  Survey survey_;
  bool is_done_ = false;
  bool was_helped_ = false;
};

std::optional<SharedScan> ask_for_help(const ReadPlan& plan, std::span<const formats::FileLayout> files,
                                       const std::string& folder) {
  if (files.size() < kFewestFilesToShare) return std::nullopt;
  std::optional<SharedScan> shared_scan = SharedScan::make(folder);
  if (!shared_scan) return shared_scan;
  SharedScan::Writer order(*shared_scan, SharedScan::kOrder);
  order.add(packed(plan, files));
  order.finish();
  shared_scan->call_helpers();
  return shared_scan;
}

// Each record is a block and a survey. The last one's survey is the file's.
void parse_for_exchange(const ReadPlan& plan, const formats::FileLayout& layout, std::uint64_t file,
                        const SharedScan& shared_scan) {
  SharedScan::Writer rows(shared_scan, rows_of(file));
  TextCounts counts(plan.columns.size());
  FileScan scan(plan, layout, file, counts, [&](const RowBlock& block) {
    return [&rows, record = packed(block, Survey{})] { rows.add(record); };
  });
  while (!scan.pipeline().is_done()) scan.pipeline().advance(blocks_at_once() / files_at_once());
  rows.add(packed(RowBlock{}, scan.finish()));
  rows.finish();
}

}  // namespace

// One thread alone can read or decompress a file, so several files are open at once.
Survey scan(const ReadPlan& plan, std::span<const formats::FileLayout> files, Spill& spill,
            const std::string& folder, const ReadProgress& progress) {
  const auto began = std::chrono::steady_clock::now();
  ScanSetting setting{plan, files, spill, ask_for_help(plan, files, folder)};
  Survey survey;
  survey.columns.resize(plan.columns.size());
  std::deque<FileScanner> open;
  std::uint64_t helped = 0;
  for (std::size_t next = 0; (next < files.size() || !open.empty()) && !survey.fault;) {
    for (; next < files.size() && open.size() < files_at_once(); ++next) open.emplace_back(setting, next);
    const auto busy =
        open.size() - static_cast<std::size_t>(std::ranges::count_if(open, &FileScanner::is_done));
    parallel_for(open.size(), [&](std::size_t index) {
      if (!open[index].is_done()) open[index].advance(blocks_at_once() / busy);
    });
    auto done = static_cast<double>(next - open.size());
    for (const FileScanner& file : open) done += file.fraction();
    if (progress) progress(open.front().path(), done / static_cast<double>(files.size()));
    for (; !open.empty() && open.front().is_done() && !survey.fault; open.pop_front()) {
      open.front().append_to(survey);
      helped += open.front().was_helped() ? 1 : 0;
    }
  }
  log_debug(fmt::format("parsed {} in {:.3f} s, with {:.3f} s of writing", counted(spill.rows(), "row"),
                        std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count(),
                        spill.writing_seconds()));
  if (helped > 0) log_line("workers parsed " + with_commas(helped) + " of " + counted(files.size(), "file"));
  return survey;
}

std::vector<ParsedChunk> parse_first_rows(const ReadPlan& plan, std::span<const formats::FileLayout> files,
                                          std::size_t rows) {
  std::vector<ParsedChunk> parsed;
  std::size_t count = 0;
  const auto goes_on = [&] { return count < rows && (parsed.empty() || !parsed.back().survey.fault); };
  try {
    for (std::uint64_t file = 0; file < files.size() && goes_on(); ++file) {
      const RowParser parser(plan, files[file], file);
      const auto source = formats::ChunkSource::open(files[file], parser.positions(), plan.rule.version());
      for (std::optional<formats::Chunk> chunk; goes_on() && (chunk = source->next());)
        count += parsed.emplace_back(parser.parse(*chunk)).rows.size;
    }
  } catch (const Error& error) {
    if (error.kind() != Error::Kind::kBadInput) throw;
  }
  if (parsed.empty()) parsed.emplace_back().survey.columns.resize(plan.columns.size());
  return parsed;
}

std::uint64_t help_to_scan(const std::string& shared_scan,
                           const std::function<void(const std::string&)>& admit) {
  const SharedScan shared(shared_scan);
  ReadPlan plan;
  std::vector<formats::FileLayout> files;
  if (!shared.read(SharedScan::kOrder, [&](std::string_view record) { unpack(record, plan, files); }))
    return 0;
  for (const formats::FileLayout& file : files) admit(file.path);
  std::atomic<std::uint64_t> parsed = 0;
  parallel_for(files_at_once(), [&](std::size_t /*lane*/) {
    for (std::size_t file = files.size(); file-- > 0;) {
      if (!shared.claim(claim_of(file))) continue;
      try {
        parse_for_exchange(plan, files[file], file, shared);
        ++parsed;
      } catch (const Error&) {
        if (shared.has(SharedScan::kOrder))
          throw;  // Otherwise the scan has ended, and taken the folder with it.
      }
    }
  });
  return parsed;
}

}  // namespace lockstep::data::rows
