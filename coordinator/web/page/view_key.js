// The view key of access.h. Browsers withhold their own SHA-256 from pages that come over plain HTTP.

function firstPrimes(count) {
  const primes = [];
  for (let number = 2; primes.length < count; number++) {
    if (primes.every((prime) => number % prime !== 0)) primes.push(number);
  }
  return primes;
}

// FIPS 180-4, from an array of bytes to an array of bytes.
function sha256(bytes) {
  const fractionBits = (root) => ((root % 1) * 2 ** 32) | 0;
  const rotate = (word, bits) => (word >>> bits) | (word << (32 - bits));
  const constants = firstPrimes(64).map((prime) => fractionBits(Math.cbrt(prime)));
  let state = firstPrimes(8).map((prime) => fractionBits(Math.sqrt(prime)));

  const padded = new Uint8Array(Math.ceil((bytes.length + 9) / 64) * 64);
  const words = new DataView(padded.buffer);
  padded.set([...bytes, 0x80]);
  words.setUint32(padded.length - 4, bytes.length * 8);

  for (let block = 0; block < padded.length; block += 64) {
    const schedule = Array.from({ length: 16 }, (_, i) => words.getInt32(block + 4 * i));
    for (let i = 16; i < 64; i++) {
      const [x, y] = [schedule[i - 15], schedule[i - 2]];
      const mixed = (rotate(x, 7) ^ rotate(x, 18) ^ (x >>> 3)) + (rotate(y, 17) ^ rotate(y, 19) ^ (y >>> 10));
      schedule[i] = (schedule[i - 16] + schedule[i - 7] + mixed) | 0;
    }
    let [a, b, c, d, e, f, g, h] = state;
    for (let i = 0; i < 64; i++) {
      const choice = (rotate(e, 6) ^ rotate(e, 11) ^ rotate(e, 25)) + ((e & f) ^ (~e & g));
      const majority = (rotate(a, 2) ^ rotate(a, 13) ^ rotate(a, 22)) + ((a & b) ^ (a & c) ^ (b & c));
      const sum = h + choice + constants[i] + schedule[i];
      [a, b, c, d, e, f, g, h] = [(sum + majority) | 0, a, b, c, (d + sum) | 0, e, f, g];
    }
    state = [a, b, c, d, e, f, g, h].map((word, i) => (word + state[i]) | 0);
  }
  return state.flatMap((word) => [24, 16, 8, 0].map((shift) => (word >>> shift) & 0xff));
}

// Takes a token, or what is a view key already.
function viewKey(secret) {
  if (/^view-[0-9a-f]{64}$/.test(secret)) return secret;
  const encoder = new TextEncoder();
  const purpose = encoder.encode("lockstep-view");
  const pad = (mask) => Array.from({ length: 64 }, (_, i) => (purpose[i] ?? 0) ^ mask);
  const digest = sha256([...pad(0x5c), ...sha256([...pad(0x36), ...encoder.encode(secret)])]);
  return "view-" + digest.map((byte) => byte.toString(16).padStart(2, "0")).join("");
}

