// OpenAI's Responses and Chat Completions formats. The types fit those of the `openai` package, which is not needed.

import type { InputSchema } from "../listing.js";
import type { Client } from "../client.js";
import { hasImages, type Part, textOf } from "./reply.js";
import { openFor, Toolkit, type ToolkitOptions } from "./toolkit.js";

export interface FunctionDefinition {
  name: string;
  description: string;
  parameters: InputSchema;
  strict: boolean;
}

export interface ChatCompletion {
  id?: string;
  choices: { message: { tool_calls?: { id: string; function?: { name: string; arguments: string } }[] | null } }[];
}

export interface ToolMessage {
  role: "tool";
  tool_call_id: string;
  content: string;
}

export interface Response {
  id?: string;
  output: { type: string }[];
}

interface FunctionCall {
  type: "function_call";
  call_id: string;
  name: string;
  arguments: string;
}

type Input = { type: "input_text"; text: string } | { type: "input_image"; image_url: string };

export interface FunctionCallOutput {
  type: "function_call_output";
  call_id: string;
  output: string | Input[];
}

export class OpenAIResponsesToolkit extends Toolkit {
  static async open(client: Client, options: ToolkitOptions = {}): Promise<OpenAIResponsesToolkit> {
    return new OpenAIResponsesToolkit(...(await openFor(client, "openai", options)));
  }

  tools(): ({ type: "function" } & FunctionDefinition)[] {
    return functions(this).map((definition) => ({ type: "function", ...definition }));
  }

  /** Runs a response's function calls in order, and gives the next request's input. Empty if it has none. */
  async answer(response: Response, signal?: AbortSignal): Promise<FunctionCallOutput[]> {
    const calls = response.output
      .filter((item): item is FunctionCall => item.type === "function_call")
      .map(({ call_id, name, arguments: args }) => ({ id: call_id, name, arguments: args, step: response.id }));
    return (await this.runAll(calls, signal)).map(({ id, reply }) => {
      const output = hasImages(reply) ? reply.parts.map(inputOf) : textOf(reply);
      return { type: "function_call_output", call_id: id, output };
    });
  }
}

export class OpenAIChatToolkit extends Toolkit {
  static async open(client: Client, options: ToolkitOptions = {}): Promise<OpenAIChatToolkit> {
    return new OpenAIChatToolkit(...(await openFor(client, "openai", options)));
  }

  tools(): { type: "function"; function: FunctionDefinition }[] {
    return functions(this).map((definition) => ({ type: "function", function: definition }));
  }

  /** Runs the function calls of a completion's first choice in order, and gives the messages to add. */
  async answer(completion: ChatCompletion, signal?: AbortSignal): Promise<ToolMessage[]> {
    const calls = (completion.choices[0]?.message.tool_calls ?? []).flatMap(({ id, function: called }) =>
      called ? [{ id, name: called.name, arguments: called.arguments, step: completion.id }] : [],
    );
    const answered = await this.runAll(calls, signal);
    return answered.map(({ id, reply }) => ({ role: "tool", tool_call_id: id, content: textOf(reply) }));
  }
}

function functions(toolkit: Toolkit): FunctionDefinition[] {
  return toolkit.listing("openai").map(({ inputSchema, ...tool }) => ({ ...tool, parameters: inputSchema }));
}

function inputOf(part: Part): Input {
  if (part.type === "text") return { type: "input_text", text: part.text };
  return { type: "input_image", image_url: `data:${part.mimeType};base64,${part.data}` };
}
