// Has harness-policy judge OpenCode's prompts, tool calls and turns.
// `harness hooks install opencode` writes this file, and `harness hooks uninstall opencode` removes it.
import { spawn } from "node:child_process"
import { homedir } from "node:os"
import { join, resolve } from "node:path"

const HANDLERS = {}
const REFUSED = 2
// `opencode run` exits when its turn ends, unless it is interactive.
const IS_ONE_TURN = process.argv[2] === "run" && !process.argv.some((word) => /^(--interactive|-[a-z]*i)/.test(word))

const data = join(process.env.XDG_DATA_HOME || join(homedir(), ".local/share"), "opencode")
const database = resolve(data, process.env.OPENCODE_DB || "opencode.db")

// The hook program decides what a fault means, unless it gives no answer at all.
function run({ command, timeout }, input) {
  return new Promise((done) => {
    const refuse = (reason) => done({ decision: "block", reason })
    const fail = (cause) =>
      command.includes(" --fail-closed")
        ? refuse(`harness-policy could not check this, and is set to refuse then: ${cause}.`)
        : done({ systemMessage: `harness-policy is letting work through unchecked: ${cause}. Run \`harness doctor\`.` })
    const child = spawn("/bin/sh", ["-c", command], { cwd: "/" })
    const timer = setTimeout(() => fail("its hook program gave no answer"), timeout * 1000)
    const printed = { stdout: "", stderr: "" }
    for (const name in printed) child[name]?.setEncoding("utf8").on("data", (text) => (printed[name] += text))
    child.on("error", (error) => fail(error.message))
    child.on("close", (code) => {
      clearTimeout(timer)
      if (code === REFUSED) return refuse(printed.stderr.trim())
      if (code !== 0) return fail("its hook program is missing or broken")
      try {
        done(JSON.parse(printed.stdout || "{}"))
      } catch {
        fail("its answer cannot be read")
      }
    })
    child.stdin?.on("error", () => {}).end(JSON.stringify(input))
  })
}

export const HarnessPolicy = async ({ client, directory }) => {
  const sessions = new Map()
  let lastNote

  function tell(message) {
    if (!message || message === lastNote) return
    lastNote = message
    if (process.argv.includes("run")) console.error(message)
    else client.tui.showToast({ body: { message, variant: "warning", duration: 20000 } }).catch(() => {})
  }

  // A subagent works for the session at the top.
  async function sessionOf(id) {
    if (sessions.has(id)) return sessions.get(id)
    const found = (await client.session.get({ path: { id } }).catch(() => {}))?.data
    const top = found?.parentID ? (await sessionOf(found.parentID)).top : id
    const session = { id, top, folder: found?.directory ?? directory, advice: [] }
    if (found && !sessions.has(id)) sessions.set(id, session)
    return sessions.get(id) ?? session
  }

  async function ask(session, event, fields) {
    const answer = await run(HANDLERS[event], {
      hook_event_name: event,
      session_id: session.top,
      agent_id: session.id === session.top ? "" : session.id,
      transcript_path: database,
      cwd: session.folder,
      ...fields,
    })
    tell(answer.systemMessage)
    const own = answer.hookSpecificOutput ?? {}
    const refuses = answer.decision === "block" || own.permissionDecision === "deny"
    return { refuses, reason: own.permissionDecisionReason ?? answer.reason, context: own.additionalContext }
  }

  return {
    async "chat.message"({ sessionID }, { message, parts }) {
      const session = await sessionOf(sessionID)
      session.isSentBack = parts.length === 1 && parts[0].synthetic && parts[0].text === session.feedback
      if (session.id !== session.top || session.isSentBack) return
      const answers = session.hasStarted ? [] : [await ask(session, "SessionStart")]
      session.hasStarted = true
      answers.push(await ask(session, "UserPromptSubmit"))
      const refusal = answers.findLast((answer) => answer.refuses)
      if (refusal) {
        lastNote = undefined
        tell(refusal.reason)
        throw new Error(refusal.reason)
      }
      const text = answers.flatMap((answer) => answer.context ?? []).join("\n\n")
      const id = `prt_${message.id.slice(4)}`
      if (text) parts.push({ id, sessionID, messageID: message.id, type: "text", text, synthetic: true })
    },

    async "tool.execute.before"({ tool, sessionID, callID }, { args }) {
      const session = await sessionOf(sessionID)
      const answer = await ask(session, "PreToolUse", { tool_name: tool, tool_use_id: callID, tool_input: args })
      if (answer.refuses) throw new Error(`Blocked by a hook: ${answer.reason}`)
      if (answer.context) session.advice.push(answer.context)
    },

    // A call that throws does not come here, so its advice goes with the next result.
    async "tool.execute.after"({ sessionID }, result) {
      const advice = sessions.get(sessionID)?.advice
      if (!advice?.length || !result) return
      const text = `\n\n<harness-policy>\n${advice.splice(0).join("\n")}\n</harness-policy>`
      if (Array.isArray(result.content)) result.content.push({ type: "text", text })
      else result.output += text
    },

    async event({ event: { type, properties } }) {
      if (type === "session.deleted") sessions.delete(properties.info.id)
      const session = sessions.get(properties?.sessionID ?? properties?.info?.sessionID)
      if (!session || session.id !== session.top) return
      if (type === "message.updated" && properties.info.role === "assistant") session.reply = properties.info
      if (type !== "session.idle") return
      // A turn that failed, or that the person ended, is not judged.
      const reply = session.reply
      session.reply = undefined
      if (!reply?.finish || reply.finish === "tool-calls" || reply.error || reply.summary) return
      const answer = await ask(session, "Stop", { stop_hook_active: Boolean(session.isSentBack), is_last_turn: IS_ONE_TURN })
      if (!answer.refuses) return
      session.feedback = `Stop hook feedback: ${answer.reason}`
      const parts = [{ type: "text", text: session.feedback, synthetic: true }]
      const body = { agent: reply.agent, model: { providerID: reply.providerID, modelID: reply.modelID }, parts }
      await client.session.promptAsync({ path: { id: session.id }, body }).catch(() => {})
    },
  }
}
