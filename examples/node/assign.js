// node assign.js ADDRESS PRESET HEIGHTxWIDTH... < LABELS
//
// Reads "image class cx cy w h" for each label, and prints each positive:
// level b a gj gi tcls src tbox[4] anch[2]
const fs = require("node:fs");
const path = require("node:path");
const grpc = require("@grpc/grpc-js");
const loader = require("@grpc/proto-loader");

function fail(message) {
  console.error(message);
  process.exit(1);
}

const [address, preset, ...grids] = process.argv.slice(2);
if (grids.length === 0) fail("usage: assign.js ADDRESS PRESET HEIGHTxWIDTH... < LABELS");
const shapes = grids.map((grid) => {
  const [, height, width] = /^(\d+)x(\d+)$/.exec(grid) ?? fail(`${grid} is not HEIGHTxWIDTH`);
  return { height: Number(height), width: Number(width) };
});
const targets = (fs.readFileSync(0, "utf8").match(/\S+/g) ?? []).map(Number);
if (targets.some(Number.isNaN)) fail("the labels hold something that is not a number");

const proto = path.join(__dirname, "../../proto/labelassign/v1/assign.proto");
const definition = loader.loadSync(proto, { arrays: true }); // an empty array stays an array
const { AssignService } = grpc.loadPackageDefinition(definition).labelassign.v1;
const client = new AssignService(address, grpc.credentials.createInsecure(), {
  "grpc.max_receive_message_length": 513 * 2 ** 20, // the default holds about 87,000 positives
});

const metadata = new grpc.Metadata();
const token = process.env.LABELASSIGN_TOKEN;
if (token) metadata.set("authorization", `Bearer ${token}`);
const deadline = Date.now() + 30_000;

client.assign({ targets, layout: { preset, shapes } }, metadata, { deadline }, (error, reply) => {
  if (error) fail(error.message);
  let row = 0; // each array holds level 0's rows, then level 1's, and so on
  const lines = [];
  reply.positiveCounts.forEach((count, level) => {
    for (const end = row + count; row < end; row++) {
      const ids = [reply.b, reply.a, reply.gj, reply.gi, reply.tcls, reply.src].map((x) => x[row]);
      const tbox = reply.tbox.slice(4 * row, 4 * row + 4);
      const anch = reply.anch.slice(2 * row, 2 * row + 2);
      lines.push([level, ...ids, ...tbox, ...anch].join(" ") + "\n");
    }
  });
  process.stdout.write(lines.join(""));
  client.close();
});
