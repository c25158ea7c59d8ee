// Label a folder of images with a model that `patchpool export` wrote.
//
//   npm install onnxruntime-node sharp
//   node label_folder.js model.onnx FOLDER

const { readdirSync, readFileSync } = require("node:fs");
const { join } = require("node:path");
const ort = require("onnxruntime-node");
const sharp = require("sharp");

async function main(model, folder) {
  const about = JSON.parse(readFileSync(`${model}.json`, "utf8"));
  if (about.dtype !== "uint8" || about.bgr || ![1, 3].includes(about.bands) || !about.classes) {
    throw new Error("This needs a model of 8-bit images, exported with no --frame or --bgr.");
  }
  const session = await ort.InferenceSession.create(model);
  const grey = 255 * about.backdrop;

  for (const name of readdirSync(folder).sort()) {
    try {
      // Only decode. The graph crops and resizes exactly as training did.
      const { data, info } = await sharp(join(folder, name), { ignoreIcc: true })
        .rotate()
        .flatten({ background: { r: grey, g: grey, b: grey } })
        .toColourspace("srgb")
        .raw()
        .toBuffer({ resolveWithObject: true });
      const pixels = new ort.Tensor("uint8", data, [1, info.height, info.width, info.channels]);
      const { decision, unfamiliar } = await session.run({ pixels });
      const label = about.classes[Number(decision.data[0])];
      console.log([name, label, ...(unfamiliar?.data[0] ? ["unfamiliar"] : [])].join("\t"));
    } catch (error) {
      console.error(`${name}: ${error.message}`);
      process.exitCode = 1;
    }
  }
}

main(...process.argv.slice(2));
