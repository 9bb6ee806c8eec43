// Tools for the Vercel AI SDK.

import { dynamicTool, jsonSchema, type JSONSchema7, type LanguageModel, type Tool, type ToolSet } from "ai";
import type { Dialect } from "../listing.js";
import type { Client } from "../client.js";
import { type Reply, hasImages, textOf } from "./reply.js";
import { type ModelTool, openFor, Toolkit, type ToolkitOptions } from "./toolkit.js";

type ModelOutput = Awaited<ReturnType<NonNullable<Tool["toModelOutput"]>>>;

export interface AiSdkOptions extends ToolkitOptions {
  /** Without it, schemas are listed as their servers wrote them. */
  model?: LanguageModel;
}

export class AiSdkToolkit extends Toolkit {
  /** Opens a session in the dialect of the model's vendor. */
  static async open(client: Client, { model, ...options }: AiSdkOptions = {}): Promise<AiSdkToolkit> {
    return new AiSdkToolkit(...(await openFor(client, model ? dialectFor(model) : undefined, options)));
  }

  /** The `tools` of `generateText`, `streamText` or an agent. Each one's output is a Reply. */
  tools(): ToolSet {
    return Object.fromEntries(this.listing().map((tool) => [tool.name, this.#tool(tool)]));
  }

  #tool({ name, description, inputSchema, strict }: ModelTool): ToolSet[string] {
    return dynamicTool({
      description,
      // Without a validator: the mesh checks arguments against the server's own schema.
      inputSchema: jsonSchema(inputSchema as JSONSchema7),
      ...(strict && { strict }),
      execute: (input, { toolCallId, messages, abortSignal }) => {
        // The SDK gives no id of the response. The messages before it differ from step to step.
        const step = JSON.stringify([messages.length, messages.at(-1)]);
        return this.run({ id: toolCallId, name, arguments: JSON.stringify(input), step }, abortSignal);
      },
      toModelOutput: ({ output }) => modelOutput(output as Reply),
    });
  }
}

/** Google's provider needs none: it sends `parametersJsonSchema`, which takes JSON Schema as it is. */
function dialectFor(model: LanguageModel): Dialect | undefined {
  // The SDK's gateway names its models "<vendor>/<model>".
  const id = typeof model === "string" ? model : model.provider === "gateway" ? model.modelId : model.provider;
  const [vendor] = id.split(/[./]/);
  return vendor === "openai" || vendor === "azure" ? "openai" : vendor === "anthropic" ? "anthropic" : undefined;
}

function modelOutput(reply: Reply): ModelOutput {
  if (reply.isError) return { type: "error-text", value: textOf(reply) };
  if (!hasImages(reply)) return { type: "text", value: textOf(reply) };
  return {
    type: "content",
    value: reply.parts.map((part) =>
      part.type === "text" ? part : { type: "file", mediaType: part.mimeType, data: { type: "data", data: part.data } },
    ),
  };
}
