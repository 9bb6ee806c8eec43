import { openai } from "@ai-sdk/openai";
import { ToolLoopAgent } from "ai";
import { Client } from "capmesh";
import { AiSdkToolkit } from "capmesh/ai-sdk";

const model = openai("gpt-5");
const toolkit = await AiSdkToolkit.open(new Client(), { model, tenant: "demo", subject: "code:spring" });
const agent = new ToolLoopAgent({ model, instructions: toolkit.prompt, tools: toolkit.tools() });
const { text } = await agent.generate({ prompt: process.argv[2] ?? "Note that I must buy milk." });
const { ok, correction } = await toolkit.judge(text);
console.log(ok ? text : correction);
