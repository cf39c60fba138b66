#include "store/checkpoint/safetensors.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstring>

#include "base/arithmetic.h"
#include "base/json.h"
#include "base/text.h"
#include "devices/thread_pool.h"
#include "ops/kernels/element.h"

namespace lockstep::checkpoint {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

constexpr std::size_t kLengthBytes = sizeof(std::uint64_t);
constexpr std::size_t kMaxHeaderBytes = 100'000'000;  // The format's own limit.
constexpr std::size_t kWriteBytes = std::size_t{1} << 20;
constexpr std::size_t kSyncBytes = std::size_t{256} << 20;

struct TypeFacts {
  std::string_view name;
  std::size_t size;
};
constexpr std::array<TypeFacts, 8> kElementTypes{
    {{"F32", 4}, {"U64", 8}, {"I64", 8}, {"F16", 2}, {"BF16", 2}, {"F64", 8}, {"I8", 1}, {"", 0}}};

const TypeFacts& facts_of(ElementType type) { return kElementTypes.at(static_cast<std::size_t>(type)); }

ElementType type_named(const std::string& name) {
  const auto* found = std::ranges::find(kElementTypes, name, &TypeFacts::name);
  return found == kElementTypes.end() ? ElementType::kOther
                                      : static_cast<ElementType>(found - kElementTypes.begin());
}

template <class Stored, class Convert>
void convert_elements(const Bytes& stored, std::span<float> values, const Convert& convert) {
  for (std::size_t i = 0; i < values.size(); ++i) {
    Stored element{};
    std::memcpy(&element, stored.data() + i * sizeof element, sizeof element);
    values[i] = convert(element);
  }
}

// Where the value of kChecksumKey begins, in a header as SafetensorsWriter writes it.
std::optional<std::size_t> checksum_offset_in(std::string_view header) {
  const std::string before = fmt::format(R"("{}":")", kChecksumKey);
  const std::size_t found = header.find(before);
  return found == std::string_view::npos ? std::nullopt : std::optional(kLengthBytes + found + before.size());
}

}  // namespace

std::size_t TensorHeader::bytes() const {
  std::size_t size = facts_of(type).size;
  for (const std::size_t extent : shape) {
    if (__builtin_mul_overflow(size, extent, &size)) return SIZE_MAX;
  }
  return size;
}

void page_out_behind(storage::Files& files, const void* start, const void* from, const void* to) {
  // A fault maps the pages around its own too, and so brings back some that were given up just before.
  constexpr std::ptrdiff_t kOverlap = std::ptrdiff_t{2} << 20;
  const auto* first = static_cast<const std::byte*>(from);
  first -= std::min(kOverlap, first - static_cast<const std::byte*>(start));
  files.page_out({nullptr, const_cast<std::byte*>(first),
                  static_cast<std::size_t>(static_cast<const std::byte*>(to) - first)});
}

bool has_lockstep_header(storage::Files& files, const std::string& path) {
  return files.head_of(path).value_or("").find(R"("lockstep.format":")") != std::string::npos;
}

Hash128 hash_mapped(storage::Files& files, const Bytes& mapped, Hasher hasher) {
  constexpr std::size_t kBytesAtOnce = std::size_t{4} << 20;
  for (std::size_t at = 0; at < mapped.size(); at += kBytesAtOnce) {
    const Bytes piece = mapped.slice(at, std::min(kBytesAtOnce, mapped.size() - at));
    parallel_for(1, [&](std::size_t /*only*/) { hasher.add(piece.text()); });
    page_out_behind(files, mapped.data(), piece.data(), piece.data() + piece.size());
  }
  return hasher.digest();
}

SafetensorsWriter::SafetensorsWriter(std::unique_ptr<storage::FileWriter> file,
                                     const std::vector<TensorHeader>& tensors, Metadata metadata)
    : file_(std::move(file)) {
  if (metadata.contains(kChecksumKey)) metadata[kChecksumKey] = Hash128{}.hex();
  Json header = {{"__metadata__", metadata}};
  std::size_t offset = 0;
  for (const TensorHeader& tensor : tensors) {
    const std::size_t end = offset + tensor.bytes();
    header[tensor.name] = {
        {"dtype", facts_of(tensor.type).name}, {"shape", tensor.shape}, {"data_offsets", {offset, end}}};
    offset = end;
  }
  std::string text = header.dump();
  text.resize(round_up(text.size(), kLengthBytes), ' ');
  const std::uint64_t length = text.size();
  append(&length, kLengthBytes);
  append(text.data(), text.size());
  promised_size_ = size_ + offset;
  if (metadata.contains(kChecksumKey)) checksum_offset_ = checksum_offset_in(text);
}

void SafetensorsWriter::append(const void* data, std::size_t size) {
  size_ += size;
  for (std::string_view rest(static_cast<const char*>(data), size); !rest.empty();) {
    const std::string_view piece = rest.substr(0, kWriteBytes - pending_.size());
    pending_ += piece;
    rest.remove_prefix(piece.size());
    if (pending_.size() == kWriteBytes) flush();
  }
}

void SafetensorsWriter::flush() {
  hasher_.add(pending_);
  file_->append(pending_.data(), pending_.size());
  pending_.clear();
  // A single sync of a huge file could take so long that its writer looked stuck.
  if (++flushes_ % (kSyncBytes / kWriteBytes) == 0) file_->sync();
}

Hash128 SafetensorsWriter::finish() {
  require(size_ == promised_size_, "a file holds the tensors that its header lists");
  flush();
  if (checksum_offset_) file_->overwrite(*checksum_offset_, hasher_.digest().hex());
  file_->finish();
  return hasher_.digest();
}

SafetensorsFile::SafetensorsFile(storage::Files& files, std::string path)
    : files_(&files), path_(std::move(path)) {
  if (!files.exists(path_)) throw bad_input({path_}, "there is no such file");
  const Bytes& whole = whole_ = files.map(path_);
  std::uint64_t length = 0;
  if (whole.size() < kLengthBytes) throw damaged("it is too short for a header");
  std::memcpy(&length, whole.data(), kLengthBytes);
  if (length > kMaxHeaderBytes || length > whole.size() - kLengthBytes)
    throw damaged("its header is cut short");
  const std::size_t start = kLengthBytes + length;
  try {
    const Json header = parse_json(whole.text().substr(kLengthBytes, length), {path_});
    for (const auto& [name, entry] : header.items()) {
      if (name == "__metadata__") {
        metadata_ = entry.get<Metadata>();
        continue;
      }
      const TensorHeader tensor{name, type_named(entry.at("dtype")), entry.at("shape")};
      const auto [begin, end] = entry.at("data_offsets").get<std::pair<std::size_t, std::size_t>>();
      if (end > whole.size() - start) throw damaged("it is cut short");
      if (begin > end || (tensor.type != ElementType::kOther && end - begin != tensor.bytes())) {
        throw damaged(fmt::format("the offsets of {} do not fit it", quoted_text(name)));
      }
      tensors_.emplace(name, Tensor{tensor, whole.slice(start + begin, end - begin)});
    }
  } catch (const Json::exception& error) {
    throw damaged(error.what());
  }
}

Error SafetensorsFile::damaged(const std::string& cause) const {
  return bad_input({path_}, "the file is damaged, or is not Lockstep's: " + cause);
}

const std::string& SafetensorsFile::metadata(const std::string& key) const {
  const auto found = metadata_.find(key);
  if (found == metadata_.end()) throw damaged(fmt::format("its metadata lacks {}", quoted_text(key)));
  return found->second;
}

void SafetensorsFile::expect_format(const std::string& format, unsigned newest_version) const {
  if (metadata("lockstep.format") != format) throw damaged(fmt::format("it is not a {} file", format));
  const std::string& text = metadata("lockstep.version");
  unsigned version = 0;
  std::from_chars(text.data(), text.data() + text.size(), version);
  if (version == 0) throw damaged("its version is not a number");
  if (version > newest_version) {
    throw bad_input(
        {path_},
        fmt::format("the file is of version {}, and this Lockstep reads up to {}", version, newest_version),
        "use a newer Lockstep");
  }
}

const SafetensorsFile::Tensor& SafetensorsFile::tensor(const std::string& name) const {
  const auto found = tensors_.find(name);
  if (found == tensors_.end()) throw damaged(fmt::format("it lacks the tensor {}", quoted_text(name)));
  return found->second;
}

Array<std::uint64_t> SafetensorsFile::ids(const std::string& name) const {
  const Tensor& found = tensor(name);
  if (found.header.type != ElementType::kU64 || found.header.shape.size() != 1)
    throw damaged(quoted_text(name) + " is not a list of ids");
  return Array<std::uint64_t>(aligned(found));
}

Array<float> SafetensorsFile::floats(const std::string& name, const std::vector<std::size_t>& shape) const {
  return Array<float>(data({name, ElementType::kF32, shape}));
}

Bytes SafetensorsFile::data(const TensorHeader& expected) const {
  const Tensor& found = tensor(expected.name);
  if (found.header.type == expected.type && found.header.shape == expected.shape) return aligned(found);
  throw damaged(fmt::format("{} is not {} of shape {}", quoted_text(expected.name),
                            facts_of(expected.type).name, expected.shape));
}

Bytes SafetensorsFile::aligned(const Tensor& found) const {
  if (static_cast<std::size_t>(found.data.data() - whole_.data()) % facts_of(found.header.type).size != 0)
    throw damaged(fmt::format("the offsets of {} do not fit it", quoted_text(found.header.name)));
  return found.data;
}

Bytes SafetensorsFile::elements(const Tensor& found, std::size_t first, std::size_t count) const {
  const std::size_t size = facts_of(found.header.type).size;
  return found.data.slice(first * size, count * size);
}

void SafetensorsFile::read_floats(const std::string& name, std::size_t first, std::span<float> values) const {
  const Tensor& found = tensor(name);
  const Bytes stored = elements(found, first, values.size());
  switch (found.header.type) {
    case ElementType::kF32:
      convert_elements<float>(stored, values, std::identity());
      break;
    case ElementType::kF64:
      convert_elements<double>(stored, values, [](double value) { return static_cast<float>(value); });
      break;
    case ElementType::kF16:
      convert_elements<std::uint16_t>(stored, values, kernel::from_float16);
      break;
    case ElementType::kBF16:
      convert_elements<std::uint16_t>(stored, values, kernel::from_bfloat16);
      break;
    default:
      throw bad_input({path_}, quoted_text(name) + " is not of type F32, F16, BF16 or F64");
  }
  page_out_behind(*files_, found.data.data(), stored.data(), stored.data() + stored.size());
}

void SafetensorsFile::read_ids(const std::string& name, std::size_t first,
                               std::span<std::uint64_t> ids) const {
  const Tensor& found = tensor(name);
  if (found.header.type != ElementType::kU64 && found.header.type != ElementType::kI64)
    throw bad_input({path_}, quoted_text(name) + " is not of type U64 or I64");
  const Bytes stored = elements(found, first, ids.size());
  std::copy_n(stored.data(), stored.size(), std::as_writable_bytes(ids).data());
  page_out_behind(*files_, found.data.data(), stored.data(), stored.data() + stored.size());
}

void SafetensorsFile::check_own_checksum() const {
  if (!has_metadata(kChecksumKey)) return;
  const std::string& recorded = metadata(kChecksumKey);
  const std::string zeros = Hash128{}.hex();
  if (const std::optional<std::size_t> offset = checksum_offset_in(whole_.text().substr(kLengthBytes));
      offset && whole_.text().substr(*offset, zeros.size()) == recorded) {
    Hasher hasher;
    hasher.add(whole_.data(), *offset);
    hasher.add(zeros);
    const std::size_t rest = *offset + recorded.size();
    if (hash_mapped(*files_, whole_.slice(rest, whole_.size() - rest), std::move(hasher)).hex() == recorded)
      return;
  }
  throw bad_input(
      {path_}, "the file is damaged: it does not match its checksum",
      fmt::format("restore it from a copy; if another program changed it on purpose, leave {} out of "
                  "its metadata",
                  kChecksumKey));
}

std::vector<std::string> SafetensorsFile::names() const {
  std::vector<std::string> names;
  names.reserve(tensors_.size());
  for (const auto& [name, found] : tensors_) names.push_back(name);
  return names;
}

}  // namespace lockstep::checkpoint
