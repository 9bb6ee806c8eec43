id: calendar.book
title: Book a meeting
version: "1"
shape: both
acl: role_granted
raw_tool_names: true
requires: [calendar]

visitor_tools:
  - calendar_list_slots
  - {name: calendar_book, requires: ["calendar:events.insert"]}
  - {name: calendar_cancel, requires: ["calendar:events.delete"]}
  - {name: calendar_reschedule, requires: ["calendar:events.insert", "calendar:events.delete"]}
  - {name: send_confirmation, requires: ["mail:send"]}
owner_tools:
  - {name: calendar.list_slots, tool: owner_list_slots}
  - {name: bookings.list, tool: bookings_list}
  - {name: calendar.cancel_booking, tool: calendar_cancel_booking, requires: ["calendar:events.delete"]}

config:
  - key: working_hours_start
    label: Working hours start
    description: No meeting starts earlier, in the owner's time zone.
    type: time
    default: "09:00"
  - key: working_hours_end
    label: Working hours end
    description: No meeting ends later. A time at or before the start is on the next day.
    type: time
    default: "18:00"
  - key: allowed_weekdays
    label: Weekdays
    description: The days on which meetings may start.
    type: string_list
    choices: [mon, tue, wed, thu, fri, sat, sun]
    default: [mon, tue, wed, thu, fri]
  - key: min_lead_days
    label: Notice, in days
    description: A meeting starts at least this many times 24 hours after it is booked.
    type: int
    default: 2
    min: 0
    max: 365
  - key: max_lead_days
    label: Furthest ahead, in days
    description: A meeting starts at most this many times 24 hours after it is booked.
    type: int
    default: 7300
    min: 1
    max: 7300
  - key: buffer_min
    label: Buffer, in minutes
    description: Kept free before and after every event.
    type: int
    default: 15
    min: 0
    max: 240
role_config:
  - key: notify_owner
    label: Notify the owner
    description: Mail the owner when this role books, moves or cancels a meeting.
    type: bool
    default: false
code_config:
  - key: max_bookings
    label: Bookings allowed
    description: How many bookings the subject may hold. Unset or 0 means any number.
    type: int
    default: null
    min: 0

quota: {config_key: max_bookings, collection: bookings, subject_field: subject_id, tools: [calendar_book]}

# Only what a finished booking explains. A refusal says "booked" too.
claim_gate:
  tool: calendar_book
  tools: [calendar_reschedule]
  phrases: ["i've booked", "i've rescheduled", "your meeting is booked"]
  patterns:
    # I've booked it. I locked in Monday. I was able to move your call.
    - |-
      (?x) \b((i|we)(\ have)?|and)\ (
          (re)?(booked|scheduled)\ (you|your|it|that|this|the|an?|both|us|in|for|\w+day|tomorrow|next|\d\S*)
        | (locked|penc?ill?ed|slotted|squeezed|popped|fit|fitted|signed)\ (in|you|it|that|your) | put\ you\ (down|in|on)
        | (got\ )?you\ (booked|scheduled|down|confirmed|pencilled) | got\ you\ (in|on|set) | added\ (you|it)\ to\ (the|\S+\ is)\ calendar
        | (moved|pushed|shifted|switched|brought|bumped|changed)\ (it|you|that|us|things)\ (to|from|forward|back|over|up)
        | (moved|pushed|shifted|switched|brought|bumped|changed|updated|confirmed|created|arranged|reserved|secured|added|put|grabbed|set\ up)
          \ (your|the|that|this|an?|our)(\ \S+){0,3}\ (meeting|call|appointment|booking|session|consultation|demo|chat|event|slot|spot)
        | (reserved|secured|grabbed)\ (it|that|\w+day|tomorrow|\d\S*)
        | (was\ able|were\ able|managed)\ to\ (book|rebook|schedule|reschedule|reserve|secure|snag|grab|move|get\ you|squeeze|fit)
      )\b
    # Your call with Sam is confirmed. The meeting has been moved.
    - |-
      (?x) \b(your|our|the|this|both)(\ \S+){0,3}
      \ (meeting|call|appointment|booking|reservation|session|consultation|demo|chat|interview|visit|catch-up|kickoff|lesson|tour)s?
      (\ (with|on|for|at|about)(\ \S+){1,7})?
      \ (is|are|was|has\ been|have\ been)(\ all)?
      \ ((re)?booked|(re)?scheduled|confirmed|moved|pushed|shifted|set|locked\ in|arranged|(in|on)\ (the|your)\ (diary|calendar|books))\b
    - '\byour( \S+){1,6} (is|has been) ((re)?booked|(re)?scheduled|reserved|secured|locked in)\b|\byour (slot|spot|time|place)( \S+){0,7} is confirmed'
    - '\byour (meeting|call|appointment|session|demo) (is (on|at) .{1,40} instead|has moved)\b'
    - '\b(booking|reservation|reschedule) (went through|is complete|was successful)|\b(thanks|thank you) for booking|\byour confirmed (booking|appointment)'
    # Friday at 10 is confirmed. That's in the calendar.
    - '\b(\w+day|tomorrow)\b.{0,24}\d( ?[ap]m)? is (confirmed|(all )?yours|locked in|(booked|reserved) (for you|in your name))'
    - |-
      (?x) \b(it|that|everything)\ (is|has\ been)(\ all)?\ (
          (booked|confirmed|scheduled|set|sorted)\ (for|in)\ | (moved|switched|rescheduled|changed|pushed)\ to\ | (in|on)\ the\ (calendar|diary|books)
      ) | ^(\w+[,:—–]\ ?)?(it|that)\ is\ (all\ )?(booked|locked\ in)\W*$
    # You're booked. You're all set for Monday.
    - |-
      (?x) \b(you\ are|we\ are|that\ is\ you)(\ all|\ both)?\ (
          (re)?booked | (re)?scheduled | locked\ in | (in|on)\ (the|\S+\ is)\ (calendar|books|schedule|diary)
        | (set|confirmed|down|on)\ (for|with|to\ meet)
      )\b
    - '^(\w+[,:—–] ?)?(you are all set|all booked)\b(,? \w+)?\W*$|^(we will )?see you (on )?(\w+day|tomorrow)\b.{0,20} at \d'
    # Booked. Moved to Friday. Meeting confirmed.
    - '^((done|all set|great|perfect|ok|okay)\W+)?((re)?booked|rescheduled|locked in|all set for|(scheduled|confirmed|moved|reserved)(\W*$| ?[:—–-]| for)|moved (to|from|it|your))'
    - '^(\w+\W+){0,2}(meeting|call|appointment|booking|session|consultation|demo|slot) ((re)?booked|(re)?scheduled|confirmed|moved|complete|successful)\b'
    # Invite went to …
    - '\binvit(e|ation)( for .{1,50})? (is on (its|the) way|has been sent|was sent|has gone|went|is in your inbox)\b|(^|, )(calendar )?invite (sent|on its way)\b'
    - '\b(i|we)( have)? sent( \S+){0,3} calendar invit|\bcheck your (inbox|email) for the (calendar )?invit'

transport:
  kind: sandbox_stdio
  command: /plugin/capmesh
  args: [builtin, calendar.book]
  multiplex: true
  # With the grace after it, this must stay below the life of a claim (src/lock.rs).
  timeout_s: 45
  sandbox:
    host_ops:
      - capconfig.get
      - capstore.claim
      - capstore.delete
      - capstore.delete_by_id
      - capstore.insert
      - capstore.query_records
      - capstore.release
      - capstore.update
      - connector.invoke
      - owner.meta
