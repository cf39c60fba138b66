#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>

#include "data/dataset.h"

// Files of token ids: NumPy's .npy, llm.c's with their header, and nanoGPT's with none. Any may be
// compressed.
namespace lockstep::data::tokens {

using TakeIds = std::function<void(std::span<const std::uint32_t>)>;

// What a file for a language model holds, by its name and its first bytes: kTokenIds, kJsonLines or
// kPlainText.
std::string_view format_of(const std::string& path, const Dialect& dialect);

// Throws bad_input at an id that is not below `vocabulary`. If that is 0, it is not known yet.
void read_token_file(const std::string& path, std::optional<TokenType> type, std::uint64_t vocabulary,
                     const ReadProgress& progress, const TakeIds& take);

}  // namespace lockstep::data::tokens
