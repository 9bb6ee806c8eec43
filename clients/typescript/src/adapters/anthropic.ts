// Anthropic's Messages format. The types fit those of `@anthropic-ai/sdk`, which is not needed.

import type { InputSchema } from "../listing.js";
import type { Client } from "../client.js";
import { type Part, textOf } from "./reply.js";
import { openFor, Toolkit, type ToolkitOptions } from "./toolkit.js";

export interface ToolDefinition {
  name: string;
  description: string;
  input_schema: InputSchema;
  strict?: true;
}

export interface Message {
  id?: string;
  content: { type: string }[];
}

interface ToolUse {
  type: "tool_use";
  id: string;
  name: string;
  input: Record<string, unknown>;
}

type Block =
  | { type: "text"; text: string }
  | { type: "image"; source: { type: "base64"; media_type: (Part & { type: "image" })["mimeType"]; data: string } };

export interface ToolResult {
  type: "tool_result";
  tool_use_id: string;
  content: Block[];
  is_error: boolean;
}

export class AnthropicToolkit extends Toolkit {
  static async open(client: Client, options: ToolkitOptions = {}): Promise<AnthropicToolkit> {
    return new AnthropicToolkit(...(await openFor(client, "anthropic", options)));
  }

  tools(): ToolDefinition[] {
    return this.listing("anthropic").map(({ inputSchema, strict, ...tool }) => ({
      ...tool,
      input_schema: inputSchema,
      ...(strict && { strict }),
    }));
  }

  /** Runs a message's tool uses in order, and gives the content of the next user message. Empty if it has none. */
  async answer(message: Message, signal?: AbortSignal): Promise<ToolResult[]> {
    const uses = message.content.filter((block): block is ToolUse => block.type === "tool_use");
    const calls = uses.map(({ id, name, input }) => ({ id, name, arguments: input, step: message.id }));
    return (await this.runAll(calls, signal)).map(({ id, reply }) => {
      // Anthropic takes only text in an error.
      const content = reply.isError ? [{ type: "text" as const, text: textOf(reply) }] : reply.parts.map(blockOf);
      return { type: "tool_result", tool_use_id: id, content, is_error: reply.isError };
    });
  }
}

function blockOf(part: Part): Block {
  if (part.type === "text") return part;
  return { type: "image", source: { type: "base64", media_type: part.mimeType, data: part.data } };
}
