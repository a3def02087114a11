from django.contrib.auth.models import User

from actors.django import app


@app.task(track=True)
async def count() -> int:
    return await User.objects.acount()


@app.task(track=True)
def count_plainly() -> int:
    return User.objects.count()


@app.loop(every="1h")
def hourly(): ...
