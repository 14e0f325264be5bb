// Runs models on onnxruntime-web for web.py. A message is a line of JSON, then the bytes of the
// buffers whose sizes it lists. ONNX Runtime also uses stdout, so a reply starts with REPLY_PREFIX.
const fs = require("node:fs");
const { createRequire } = require("node:module");
const path = require("node:path");
const { pathToFileURL } = require("node:url");
const { Worker } = require("node:worker_threads");

const [REPLY_PREFIX, PARENT_PID, THREAD_COUNT] = process.argv.slice(2);
const ARRAY_TYPES = {
  float16: Uint16Array, float32: Float32Array, float64: Float64Array,
  int8: Int8Array, int16: Int16Array, int32: Int32Array, int64: BigInt64Array,
  uint16: Uint16Array, uint32: Uint32Array, uint64: BigUint64Array,
};

// A hung kernel blocks this thread, so a worker thread polls for the adapter's exit.
const WATCHDOG_SCRIPT = `setInterval(() => {
  try { process.kill(${Number(PARENT_PID)}, 0); } catch { process.kill(process.pid, "SIGKILL"); }
}, 200);`;

function readBytes(size) {
  const bytes = new Uint8Array(size);
  for (let offset = 0; offset < size; ) {
    offset += fs.readSync(0, bytes, offset, size - offset) || process.exit(0);
  }
  return bytes;
}

// A request starts with the size of its JSON, as four bytes.
function receiveRequest() {
  const size = Buffer.from(readBytes(4)).readUInt32LE();
  const request = JSON.parse(Buffer.from(readBytes(size)));
  return [request, request.sizes.map(readBytes)];
}

function sendReply(reply, buffers = []) {
  const sizes = buffers.map((buffer) => buffer.byteLength);
  const header = `\n${REPLY_PREFIX}${JSON.stringify({ ...reply, sizes })}\n`;
  // A synchronous write could fail, since starting a pool thread makes stdout non-blocking.
  const write = (data) => new Promise((resolve) => process.stdout.write(data, resolve));
  return Promise.all([header, ...buffers].map(write));
}

function toTensor(ort, { type, dims }, bytes) {
  if (type === "string") return new ort.Tensor(type, JSON.parse(Buffer.from(bytes)), dims);
  return new ort.Tensor(type, new (ARRAY_TYPES[type] ?? Uint8Array)(bytes.buffer), dims);
}

function toBytes({ type, data }) {
  if (type === "string") return Buffer.from(JSON.stringify(data));
  return new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
}

const sessions = new Map();

async function loadSession(ort, { id, options, released }, [model]) {
  for (const releasedId of released) {
    await sessions.get(releasedId)?.release();
    sessions.delete(releasedId);
  }
  sessions.set(id, await ort.InferenceSession.create(model, options));
  await sendReply({});
}

async function runSession(ort, { id, inputs, endsProfiling }, buffers) {
  const session = sessions.get(id);
  const feeds = inputs.map((input, i) => [input.name, toTensor(ort, input, buffers[i])]);
  const results = await session.run(Object.fromEntries(feeds));
  if (endsProfiling) session.endProfiling();
  const outputs = session.outputNames.map((name) => results[name]);
  await sendReply({ outputs: outputs.map(({ type, dims }) => ({ type, dims })) }, outputs.map(toBytes));
}

// Under Node the package resolves to another bundle, which loads another WebAssembly binary.
function loadBrowserBundle() {
  const entry = createRequire(path.join(process.cwd(), "any.js")).resolve("onnxruntime-web");
  // With threads, it would fetch a script from another origin. The origin of a file URL is "null".
  globalThis.location = { origin: "null" };
  const ort = require(path.join(path.dirname(entry), "ort.min.js"));
  ort.env.wasm.wasmPaths = `${pathToFileURL(path.dirname(entry))}/`;
  return ort;
}

async function main() {
  new Worker(WATCHDOG_SCRIPT, { eval: true, stdout: true, stderr: true }).unref();
  let ort;
  try {
    ort = loadBrowserBundle();
  } catch (error) {
    return sendReply({ error: error.message.split("\n")[0] });
  }
  ort.env.wasm.numThreads = Number(THREAD_COUNT);
  ort.env.logLevel = "fatal";
  await sendReply({ version: ort.env.versions.web, node: process.versions.node });
  for (;;) {
    const [request, buffers] = receiveRequest();
    try {
      await (request.options ? loadSession : runSession)(ort, request, buffers);
    } catch (error) {
      // A trap is WebAssembly's equivalent of a crash, and can corrupt the module's memory.
      if (error instanceof WebAssembly.RuntimeError) {
        fs.writeFileSync(2, `WebAssembly trapped: ${error.message}\n`);
        process.exit(1);
      }
      await sendReply({ error: error.message ?? "a C++ exception that it did not catch" });
    }
  }
}

main();
