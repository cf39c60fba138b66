#include "data/files/byte_source.h"

#include <zlib.h>
#include <zstd.h>

#include <algorithm>
#include <new>
#include <span>
#include <vector>

#include "base/error.h"
#include "data/files/file.h"

namespace lockstep::data::files {
namespace {

class Plain : public ByteSource {
 public:
  explicit Plain(File file) : file_(std::move(file)) {}

  std::size_t read(char* data, std::size_t size) override {
    const std::size_t count = file_.read(offset_, data, size);
    offset_ += count;
    return count;
  }
  double fraction() const override {
    return static_cast<double>(offset_) /
           static_cast<double>(std::max({file_.size(), offset_, std::uint64_t{1}}));
  }

 protected:
  const std::string& path() const { return file_.path(); }

 private:
  File file_;
  std::uint64_t offset_ = 0;
};

class Compressed : public Plain {
 public:
  using Plain::Plain;

  std::size_t read(char* data, std::size_t size) override {
    while (damage_.empty()) {
      if (input_.empty()) input_ = {buffer_.data(), Plain::read(buffer_.data(), buffer_.size())};
      const bool at_end = input_.empty();
      if (at_end && between_frames_) return 0;
      const std::size_t count = decode(data, size);
      if (count > 0) return count;
      if (at_end && !between_frames_) damage_ = "is cut short";
    }
    throw bad_input({path()}, "the compressed file " + damage_, "copy or download it again");
  }

 protected:
  // Takes from input_, and returns how many bytes that gave.
  virtual std::size_t decode(char* data, std::size_t size) = 0;

  std::span<char> input_;
  bool between_frames_ = false;
  std::string damage_;

 private:
  std::vector<char> buffer_ = std::vector<char>(std::size_t{1} << 17U);
};

class Gzip final : public Compressed {
 public:
  explicit Gzip(File file) : Compressed(std::move(file)) {
    constexpr int kGzipHeader = 16;
    if (inflateInit2(&stream_, MAX_WBITS + kGzipHeader) != Z_OK) throw std::bad_alloc();
  }
  ~Gzip() override { inflateEnd(&stream_); }

 private:
  std::size_t decode(char* data, std::size_t size) override {
    if (between_frames_) {
      // Zeros may pad a member.
      while (!input_.empty() && input_.front() == 0) input_ = input_.subspan(1);
      if (input_.empty()) return 0;
      inflateReset(&stream_);
    }
    stream_.next_in = reinterpret_cast<Bytef*>(input_.data());
    stream_.avail_in = static_cast<uInt>(input_.size());
    stream_.next_out = reinterpret_cast<Bytef*>(data);
    stream_.avail_out = static_cast<uInt>(size);
    const int status = inflate(&stream_, Z_NO_FLUSH);
    input_ = input_.last(stream_.avail_in);
    between_frames_ = status == Z_STREAM_END;
    if (status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR) {
      damage_ = std::string("is damaged: ") + (stream_.msg != nullptr ? stream_.msg : zError(status));
    }
    return size - stream_.avail_out;
  }

  z_stream stream_{};
};

class Zstd final : public Compressed {
 public:
  explicit Zstd(File file) : Compressed(std::move(file)) {
    if (!context_) throw std::bad_alloc();
    // `zstd --long` has windows of up to 2 GiB.
    ZSTD_DCtx_setParameter(context_.get(), ZSTD_d_windowLogMax,
                           ZSTD_dParam_getBounds(ZSTD_d_windowLogMax).upperBound);
  }

 private:
  std::size_t decode(char* data, std::size_t size) override {
    ZSTD_inBuffer in{input_.data(), input_.size(), 0};
    ZSTD_outBuffer out{data, size, 0};
    const std::size_t status = ZSTD_decompressStream(context_.get(), &out, &in);
    input_ = input_.subspan(in.pos);
    between_frames_ = status == 0;
    if (ZSTD_isError(status) != 0) damage_ = std::string("cannot be read: ") + ZSTD_getErrorName(status);
    return out.pos;
  }

  std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> context_{ZSTD_createDCtx(), ZSTD_freeDCtx};
};

}  // namespace

std::unique_ptr<ByteSource> open_bytes(const std::string& path) {
  File file = File::open(path);
  std::uint32_t magic = 0;
  file.read(0, &magic, sizeof magic);
  if ((magic & 0xFFFFU) == 0x8B1FU) return std::make_unique<Gzip>(std::move(file));
  if (magic == ZSTD_MAGICNUMBER || (magic & ZSTD_MAGIC_SKIPPABLE_MASK) == ZSTD_MAGIC_SKIPPABLE_START) {
    return std::make_unique<Zstd>(std::move(file));
  }
  return std::make_unique<Plain>(std::move(file));
}

}  // namespace lockstep::data::files
