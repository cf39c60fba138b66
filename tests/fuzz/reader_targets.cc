#include <filesystem>
#include <optional>

#include "base/files.h"
#include "base/json.h"
#include "job/job.h"
#include "tests/fuzz/targets.h"
#include "transport/codec.h"
#include "transport/handshake.h"

namespace lockstep::fuzz {
namespace {

// Too large to ride in a header.
constexpr std::size_t kPayloadBytes = std::size_t{32} << 10;
constexpr std::size_t kMostPayloads = 4;

Bytes bytes_of(std::string_view text) { return Bytes::copy_of(text.data(), text.size()); }

std::string joined(const std::vector<Bytes>& parts) {
  std::string text;
  for (const Bytes& part : parts) text += part.text();
  return text;
}

// The input is a header, and is given the payloads that it asks for.
bool read_message(std::string_view input) {
  std::vector<Bytes> parts{bytes_of(input)};
  std::optional<Message> message;
  try {
    parts.resize(1 + std::min(payload_count(parts[0]), kMostPayloads),
                 Array<char>::filled(kPayloadBytes, 1).bytes());
    message = decode(parts);
  } catch (const Error&) {
    return false;
  }
  parts = encode(*message);
  demand(joined(encode(decode(parts))) == joined(parts), "what is read can be written and read again");
  return true;
}

template <class... Bodies>
void add_blanks(std::vector<Message>& messages, const std::variant<Bodies...>* /*kinds*/) {
  const auto add = [&]<class Body>(const Body* /*kind*/) {
    if constexpr (std::is_default_constructible_v<Body>) messages.emplace_back(Body{});
  };
  (add(static_cast<const Bodies*>(nullptr)), ...);
}

std::vector<std::string> message_seeds() {
  std::vector<Message> messages = real_messages();
  add_blanks(messages, messages.data());
  messages.emplace_back(message::Failed{{}, bad_input({"job.toml", 3}, "a cause", "a remedy")});
  messages.emplace_back(message::Pulled{.rows = {Array<float>::filled(kPayloadBytes / sizeof(float), 0)}});
  std::vector<std::string> headers;
  headers.reserve(messages.size());
  for (const Message& message : messages) headers.emplace_back(encode(message)[0].text());
  return headers;
}

const Token& cluster_token() {
  static const Token token = Token::generate();
  return token;
}

// The input is what a stranger says: a byte for the role that it meets, and parts, each after its size.
bool shake_hands(std::string_view input) {
  if (input.empty()) return false;
  Handshake handshake(cluster_token(), input[0] % 2 == 0 ? Role::kListener : Role::kDialler);
  for (input.remove_prefix(1); !input.empty();) {
    const std::string_view part = input.substr(1, static_cast<unsigned char>(input[0]));
    input.remove_prefix(1 + part.size());
    try {
      const Bytes reply = handshake.answer(bytes_of(part));
      demand(reply.size() <= Handshake::kLargestPart, "a reply is within the limit");
    } catch (const Error&) {
      break;
    }
  }
  demand(!handshake.done(), "nobody is trusted without the token");
  return handshake.greeted();
}

// Both sides of a true handshake, as an eavesdropper could replay them.
std::vector<std::string> handshake_seeds() {
  Handshake dialler(cluster_token(), Role::kDialler);
  Handshake listener(cluster_token(), Role::kListener);
  listener.answer(dialler.greeting());
  const Bytes diallers_proof = dialler.answer(listener.greeting());
  const Bytes listeners_proof = listener.answer(diallers_proof);
  const auto sized = [](const Bytes& part) {
    return static_cast<char>(part.size()) + std::string(part.text());
  };
  return {'0' + sized(dialler.greeting()) + sized(diallers_proof),
          '1' + sized(listener.greeting()) + sized(listeners_proof)};
}

// It opens none of the files that the text names.
bool read_job(std::string_view input) {
  std::optional<Job> job;
  try {
    job = parse_stored_job(std::string(input), "job.toml");
  } catch (const Error& error) {
    demand(error.kind() == Error::Kind::kBadInput && error.where().file == "job.toml",
           std::string("a refusal names the file, unlike ") + error.what());
    return false;
  }
  const std::string stored = job_as_toml(*job);
  demand(!job_as_json(*job).empty() && job_as_toml(parse_stored_job(stored, "job.toml")) == stored,
         "a stored job reads back the same:\n" + stored);
  return true;
}

std::vector<std::string> job_seeds() {
  std::vector<std::string> texts;
  for (const char* folder : {LOCKSTEP_SOURCE "/examples", LOCKSTEP_SOURCE "/bench/jobs"}) {
    for (const std::filesystem::path& path : std::filesystem::directory_iterator(folder)) {
      if (path.extension() != ".toml") continue;
      const std::string text(real_files().map(path).text());
      texts.push_back(text);
      texts.push_back(job_as_toml(parse_stored_job(text, "job.toml")));
    }
  }
  std::ranges::sort(texts);
  return texts;
}

}  // namespace

Target message_target() { return {"message", read_message, message_seeds}; }
Target handshake_target() { return {"handshake", shake_hands, handshake_seeds}; }
Target job_target() { return {"job", read_job, job_seeds}; }

}  // namespace lockstep::fuzz
