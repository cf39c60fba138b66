#include <filesystem>
#include <optional>

#include "api/server/inference_request.h"
#include "base/json.h"
#include "base/storage/files.h"
#include "job/job.h"
#include "tests/fuzz/targets.h"
#include "transport/messages/codec.h"
#include "transport/messages/control.capnp.h"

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

bool read_control(std::string_view input) {
  Bytes frame;
  try {
    frame = pack<control::Control>(unpack<control::Control>(bytes_of(input)));
  } catch (const Error&) {
    return false;
  }
  demand(pack<control::Control>(unpack<control::Control>(frame)).text() == frame.text(),
         "what is read can be written and read again");
  return true;
}

std::vector<std::string> control_seeds() {
  std::vector<std::string> frames;
  for (const control::Control& each :
       std::vector<control::Control>{control::Greeting{kProtocolVersion, "here", true, false},
                                     control::Offer{"an address"}, control::Heard{}})
    frames.emplace_back(pack<control::Control>(each).text());
  return frames;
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
      const std::string text(storage::real_files().map(path).text());
      texts.push_back(text);
      texts.push_back(job_as_toml(parse_stored_job(text, "job.toml")));
    }
  }
  std::ranges::sort(texts);
  return texts;
}

// What follows its first line is binary data.
bool read_request(std::string_view input) {
  const std::string body(input);
  try {
    const data::loading::TypedTable table =
        server::read_inference_request(body, std::to_string(std::min(body.find('\n'), body.size() - 1) + 1))
            .table;
    for (const auto& column : table.columns) {
      if (table.rows > 0) column->at(table.rows - 1);
    }
    return true;
  } catch (const Error& error) {
    demand(error.kind() == Error::Kind::kBadInput,
           std::string("a refusal blames the request, unlike ") + error.what());
    return false;
  }
}

std::vector<std::string> request_seeds() {
  using namespace std::string_literals;
  return {
      R"({"id":"7","inputs":[{"name":"a","shape":[2,2],"datatype":"FP32","data":[[1,2],[3.5,null]]}],"outputs":[{"name":"b"}]})",
      R"({"inputs":[{"name":"a","shape":[2],"datatype":"BYTES","parameters":{"binary_data_size":11}}]})"
      "\n\2\0\0\0ab\1\0\0\0c"s};
}

}  // namespace

Target message_target() { return {"message", read_message, message_seeds}; }
Target control_target() { return {"control", read_control, control_seeds}; }
Target job_target() { return {"job", read_job, job_seeds}; }
Target request_target() { return {"request", read_request, request_seeds}; }

}  // namespace lockstep::fuzz
