#include "data/tokens/tokenizer.h"

#include <fmt/format.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cstdlib>

#include "actors/child_process.h"
#include "base/json.h"
#include "base/text.h"
#include "data/files/file.h"
#include "data/files/unicode.h"
#include "data/tokens/tokenizer_script.h"

namespace lockstep::data::tokens {
namespace {

std::string python() {
  const char* chosen = std::getenv("LOCKSTEP_PYTHON");
  return chosen != nullptr && *chosen != 0 ? chosen : "python3";
}

}  // namespace

class Tokenizer::Child {
 public:
  explicit Child(Origin where) : where_(std::move(where)) {
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
      throw os_failure("start", python());
    socket_ = storage::Descriptor(ends[0]);
    const storage::Descriptor theirs(ends[1]);
    process_.emplace(
        ChildCommand{
            {"--", python(), ChildProcess::kInputPath}, std::string(kTokenizerScript), "/usr/bin/env"},
        theirs.get());
  }

  Json ask(const Json& request) {
    const std::string line = json_text(request) + "\n";
    for (std::string_view rest = line; !rest.empty();)
      rest.remove_prefix(
          moved(TEMP_FAILURE_RETRY(send(socket_.get(), rest.data(), rest.size(), MSG_NOSIGNAL))));
    std::string reply;
    for (std::array<char, 1U << 16U> block; !reply.ends_with('\n');)
      reply.append(block.data(), moved(TEMP_FAILURE_RETRY(read(socket_.get(), block.data(), block.size()))));
    has_answered_ = true;
    Json answer = parse_json(reply, where_);
    if (answer.contains("error"))
      throw bad_input(where_, "the tokenizer cannot be used: " + answer["error"].get<std::string>());
    return std::move(answer["result"]);
  }

 private:
  std::size_t moved(ssize_t bytes) {
    if (bytes > 0) return static_cast<std::size_t>(bytes);
    if (has_answered_ && process_) throw failure("the tokenizer " + process_->wait().how);
    throw bad_input(
        where_,
        fmt::format("a tokenizer needs Python with the package tokenizers, and {} lacks it or cannot run",
                    python()),
        "pip install tokenizers; or name another Python in LOCKSTEP_PYTHON; or use files of token ids");
  }

  Origin where_;
  storage::Descriptor socket_;
  std::optional<ChildProcess> process_;
  bool has_answered_ = false;
};

std::shared_ptr<const std::string> read_tokenizer(const std::string& path) {
  constexpr std::uint64_t kMostBytes = std::uint64_t{24} << 20U;
  const files::File file = files::File::open(path);
  if (file.size() > kMostBytes)
    throw bad_input({path}, fmt::format("a tokenizer may have at most {} MiB", kMostBytes >> 20U));
  std::string text(file.size(), '\0');
  file.read(0, text.data(), text.size());
  if (text.starts_with(files::kByteOrderMark)) text.erase(0, files::kByteOrderMark.size());
  if (!files::is_utf8(text) || !trim(text).starts_with('{'))
    throw bad_input({path}, "this is not a tokenizer.json",
                    "use the file of that name from a model's folder");
  return std::make_shared<std::string>(std::move(text));
}

Tokenizer::Tokenizer(const std::string& description, Origin where,
                     const std::optional<std::string>& end_token)
    : child_(std::make_unique<Child>(std::move(where))) {
  const Json facts = child_->ask({"open", description, end_token ? Json(*end_token) : Json()});
  facts.at("size").get_to(size_);
  facts.at("opening").get_to(opening_);
  if (!facts.at("end").is_null()) end_ = facts.at("end").get<std::uint32_t>();
}

Tokenizer::~Tokenizer() = default;

std::vector<Ids> Tokenizer::encode(std::span<const Passage> passages) {
  Json list = Json::array();
  for (const Passage& passage : passages) list.push_back({passage.before, passage.text, passage.after});
  return child_->ask(Json::array({"encode", std::move(list)}));
}

std::string Tokenizer::decode(std::span<const std::uint32_t> ids) {
  return child_->ask(Json::array({"decode", Ids(ids.begin(), ids.end())}));
}

}  // namespace lockstep::data::tokens
